// Runs an operand's nest over one block, and leaves its feeds where tiles read them.
#pragma once

#include "Operand.h"

namespace nf::cpu {

/// Gives `body` the index and the extent of each of `blocks`.
void forEachDepthBlock(KernelBuilder &b, const ProductSchedule &schedule, Range blocks,
                       llvm::function_ref<void(Int, const Depth &)> body);

/// Into a row for each of `rows`. Zeros pad it to the height of a tile and to whole vectors.
void packLeft(const Operand &left, Range rows, const Depth &depth, const Matrix &packed);
/// Into the workspace's panels. Zeros pad the last panel, and each to whole turns.
void packRight(const Operand &right, Range columns, const Depth &depth, const Workspace &workspace);
/// Only advances `reductions`.
void reduceBlock(const Operand &operand, llvm::ArrayRef<kernel::ReduceOp> reductions, Range rows,
                 const Depth &depth);

} // namespace nf::cpu
