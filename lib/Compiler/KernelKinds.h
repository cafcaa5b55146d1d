// The kinds of kernel in a program, which decide what its overrides can change.
#pragma once

#include "normfuse/Compiler/Pipeline.h"

namespace nf {

struct KernelKinds {
  bool maps = false, rows = false, scans = false, products = false, chains = false;
  /// Whether a kernel leaves sums for another to finish, other than beside a reduction of whole
  /// rows: those of a split row, or of columns alone.
  bool splitSums = false;
};

/// Runs the stages that come before the schedule.
Result<KernelKinds> kernelKindsOf(const Source &source, const Request &request);

} // namespace nf
