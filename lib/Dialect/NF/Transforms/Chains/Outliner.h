// Moves chained products into an nf.fused_chain, with the maps between them and those that follow.
#pragma once

#include "normfuse/Dialect/NF/Transforms/Formula.h"

#include "llvm/ADT/SetVector.h"

namespace nf::chains {

/// Products that one softmax feeds, in one direction.
struct Candidate {
  WeightOp weight;
  llvm::SmallVector<DotOp> outputs;
  /// From the scores to the outputs' operands.
  llvm::SetVector<mlir::Operation *> tileOps;
};

/// The ops are copied, and stay for whatever else still uses them.
void outline(mlir::func::FuncOp function, const Candidate &candidate);

} // namespace nf::chains
