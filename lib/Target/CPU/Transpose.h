// Moves a band of rows between the stack and a tensor in which rows, not columns, are neighbours.
#pragma once

#include "Task.h"

namespace nf::cpu {

/// Of a square whose side is a power of two.
Values transpose(KernelBuilder &b, Values square);

/// For one of the schedule's transposed loads, fills its stack memory with the task's columns of
/// `members` rows, from `first` along the last row axis. For a store, writes them out.
void transposeBand(const Task &task, mlir::Operation *access, const Place &first, Int members);

} // namespace nf::cpu
