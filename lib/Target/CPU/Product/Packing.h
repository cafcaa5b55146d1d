// Runs an operand's nest over one block, and leaves its feeds where tiles read them.
#pragma once

#include "Operand.h"

namespace nf::cpu {

/// Into a row for each of `rows`. Zeros pad it to the height of a tile and to whole vectors.
void packLeft(const Operand &left, Range rows, const Depth &depth, const Matrix &packed);
/// Into the workspace's panels. Zeros pad the last panel, and each to whole turns.
void packRight(const Operand &right, Range columns, const Depth &depth, const Workspace &workspace);
/// Only advances `reductions`.
void reduceBlock(const Operand &operand, llvm::ArrayRef<kernel::ReduceOp> reductions, Range rows,
                 const Depth &depth);

} // namespace nf::cpu
