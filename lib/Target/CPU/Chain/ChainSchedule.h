// The choices that turn a chain into loops. Choosing emits nothing.
//
// The rows of the middle are cut into *panels*, and its columns into *blocks*. One panel meets one
// block at a time, in the first cache. Words and steps are as in a product.
#pragma once

#include "../Product/ProductSchedule.h"

#include "normfuse/Dialect/Kernel/IR/Chain.h"

namespace nf::cpu {

/// Steps in a turn of a tile's loop, and the columns to which zeros pad a block.
inline constexpr int64_t kTurnSteps = 4, kColumnsPadding = 8;

/// Tasks take equal runs of all the parts of all jobs, so neighbours may share a job.
struct Jobs {
  Size count, parts, threads;
  /// 1 if shared jobs leave sums for a second kernel to add, or else 0.
  Size leavesSums;
};

struct ChainSchedule {
  kernel::Chain chain;
  /// Its vectors lie along the rows, or with few rows along the columns.
  Nest middle;
  llvm::SmallVector<Nest, 3> epilogues;

  /// With few rows, the matrices along the columns are read in place. A job is then one panel,
  /// which may span groups, and its parts are blocks. Otherwise a job is one of the batch, and its
  /// parts are panels.
  bool hasFewRows = false;
  Multiplier multiplier = Multiplier::FMA;
  mlir::Type word;
  int lanes = 0;
  int64_t accumulators = 0; ///< The registers that a tile's sums may take.
  /// The rows and columns of the middle in a tile of scores.
  int64_t scoreRows = 0, scoreColumns = 0;
  int64_t panelRows = 0, blockColumns = 0;
  /// The most panels that are packed together, and share each packed block.
  int64_t regionPanels = 1;
  /// The vectors of the middle in a turn of its loop: a power of two.
  int64_t cellsTogether = 1;
  /// The middle's loads that are transposed before it runs.
  llvm::SmallVector<kernel::LoadOp> staged;
  bool prefetches = true;

  /// The chain's, but no further out than makes a difference.
  std::optional<Size> diagonal;
  /// The columns that any row has.
  Size columns;
  Jobs jobs;

  int64_t depthPerStep() const { return multiplier == Multiplier::FMA ? 1 : 2; }
  bool sumsDown() const;
  /// Of a job's rows with few rows, and otherwise of one group's.
  Size panelCount() const {
    return ceilDiv(hasFewRows ? chain.groupCount() * chain.m : chain.m, panelRows);
  }
  std::string str() const;
};

ChainSchedule chooseChainSchedule(kernel::ChainOp op, const Processor &processor, SizeFacts &facts,
                                  const Overrides &overrides);

inline int64_t widthOf(kernel::MatrixOp matrix) { return static_cast<int64_t>(matrix.getWidth()); }

} // namespace nf::cpu
