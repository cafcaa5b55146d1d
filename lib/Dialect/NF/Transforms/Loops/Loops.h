// From loops as a user writes them to work on whole sequences.
#pragma once

#include "normfuse/Dialect/NF/Transforms/Formula.h"

namespace nf {

/// Replaces `op` by primitives and an nf.loop.
void decomposeStreamNorm(mlir::RewriterBase &rewriter, StreamNormOp op);
/// Replaces each nf.loop, whose body must hold primitives, by work on all steps at once and scans.
llvm::LogicalResult liftLoops(mlir::func::FuncOp function);
/// A scan of one step is a map, and so fuses with anything. One of a single number stays, since
/// only a scan's kernel can update a state that all its elements read.
void inlineSingleSteps(mlir::func::FuncOp function);

} // namespace nf
