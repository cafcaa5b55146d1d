// The parts and sizes of a kernel.chain.
#pragma once

#include "normfuse/Dialect/Kernel/IR/NestAnalysis.h"

namespace nf::kernel {

struct Chain {
  explicit Chain(ChainOp op);

  struct Score {
    MatrixOp alongRows, alongColumns;
  };
  struct Output {
    FeedOp feed;
    MatrixOp matrix;
    NestOp epilogue;

    /// Whether it is summed over the group axes and M, rather than over N.
    bool isSummedDown() const { return !MatrixOp(matrix).getAlongColumns(); }
  };

  llvm::SmallVector<Score, 2> scores;
  NestOp middle;
  llvm::SmallVector<Output, 3> outputs;
  WeightOp weight; ///< Null unless the chain takes a softmax.
  llvm::ArrayRef<Size> batch, group;
  Size m, n;
  std::optional<Size> diagonal;

  Size batchCount() const { return product(batch); }
  Size groupCount() const { return product(group); }
  /// How many elements of the middle exist, about.
  Size elementCount() const;
  mlir::Type feedType() const { return outputs.front().feed->getOperand(0).getType(); }
};

/// Whether two matrices are the same elements of the same memory.
inline bool isSameMatrix(MatrixOp a, MatrixOp b) {
  return a.getBuffer() == b.getBuffer() && a.getProperties() == b.getProperties();
}

/// The chain that is all of `launch`, if it has one.
inline ChainOp chainOf(LaunchOp launch) {
  return llvm::dyn_cast<ChainOp>(launch.getBody()->front());
}

} // namespace nf::kernel
