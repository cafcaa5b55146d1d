// Fits a nest's loops to the memory that it touches.
#pragma once

#include "normfuse/Dialect/Kernel/IR/KernelOps.h"

namespace nf {

/// `loops` from slowest to fastest, by the strides of the loads and stores in `body`.
llvm::SmallVector<int64_t> sortByStride(mlir::Block &body, llvm::ArrayRef<int64_t> loops);

/// The loops of a space by their part in a nest, each slowest first.
struct LoopOrder {
  llvm::SmallVector<int64_t> batch, rows, segments, columns;

  llvm::SmallVector<int64_t> all() const {
    return llvm::to_vector_of<int64_t>(llvm::concat<const int64_t>(batch, rows, segments, columns));
  }
};

/// Loops that run as one axis. With none, the size is 1 and `fastest` is kNoLoop.
struct JoinedLoops {
  Size size;
  int64_t fastest;
};
/// Whether, for every op of `nest`, a step along `slow` is a whole run of `fast`.
bool stepsAsOne(kernel::NestOp nest, const JoinedLoops &slow, const JoinedLoops &fast);
/// Gives `nest` these axes, in place of the loops that its strides were written for.
void setAxes(kernel::NestOp nest, llvm::ArrayRef<JoinedLoops> rows,
             llvm::ArrayRef<JoinedLoops> columns);

/// Gives `nest` the loops of `space`, which its strides were written for, and joins the neighbours
/// that every op steps through as one. With no columns, the fastest axis becomes them, unless the
/// rows are in order.
void setLoops(kernel::NestOp nest, llvm::ArrayRef<Size> space, const LoopOrder &order);

} // namespace nf
