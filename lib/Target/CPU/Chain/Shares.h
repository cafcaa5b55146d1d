// Which parts of which jobs each task of a chain takes.
#pragma once

#include "../KernelBuilder.h"
#include "ChainSchedule.h"

namespace nf::cpu {

/// What one task does of one job.
struct Share {
  Int job;
  Range parts;
  mlir::Value isWhole;
  /// Where its sums are: 1 if an earlier task began the job, or else 0. Those of a share that is
  /// not whole are thus still there when the task ends.
  Int slot;
};

void forEachShare(KernelBuilder &b, const Jobs &jobs, llvm::function_ref<void(const Share &)> body);

/// Runs `body` if `task` began a job that `others` went on with.
void whenJobIsLeft(KernelBuilder &b, const Jobs &jobs, Int task,
                   llvm::function_ref<void(Int job, Range others)> body);

} // namespace nf::cpu
