// The structure of a nest that every schedule needs: what varies how, and in which phase.
#pragma once

#include "normfuse/Dialect/Kernel/IR/KernelOps.h"

namespace nf::kernel {

/// The axes that a value varies along, as two bits.
enum class Level : uint8_t { Uniform = 0, Row = 1, Column = 2, Tile = 3 };
inline bool variesByRow(Level level) { return (static_cast<int>(level) & 1) != 0; }
inline bool variesByColumn(Level level) { return (static_cast<int>(level) & 2) != 0; }

/// One sweep along a row.
struct Phase {
  /// Reductions along the row that need only the results of earlier phases.
  llvm::SmallVector<ReduceOp> reductions;
  /// Those along each segment.
  llvm::SmallVector<ReduceOp> segmentReductions;
  /// Stores, accumulations, partials and feeds of one value for each column.
  llvm::SmallVector<mlir::Operation *> effects;
};

class NestAnalysis {
public:
  explicit NestAnalysis(NestOp nest);

  NestOp nest() const { return nest_; }
  Size rowCount() const { return product(nest().getRows()); }
  Size width() const { return product(nest().getColumns()); }
  Size batchCount() const { return product(nest().getRows().take_front(nest().getBatchAxes())); }
  Size batchRows() const { return product(nest().getRows().drop_front(nest().getBatchAxes())); }
  Size segmentCount() const {
    return product(nest().getColumns().take_front(nest().getSegmentAxes()));
  }
  Size segmentWidth() const {
    return product(nest().getColumns().drop_front(nest().getSegmentAxes()));
  }

  /// A reduction's result is of level Row, or per segment of level Tile. Values from outside the
  /// nest are Uniform.
  Level levelOf(mlir::Value value) const { return levels_.lookup(value); }
  /// With no segment axes, a segment is the row.
  bool variesWithinSegment(mlir::Value value) const { return withinSegment_.contains(value); }
  /// The fewest sweeps. An effect joins the last sweep, so that stores stream together.
  llvm::ArrayRef<Phase> phases() const { return phases_; }
  /// Stores and accumulations of one value for each row; they can follow the last phase.
  llvm::ArrayRef<mlir::Operation *> rowEffects() const { return rowEffects_; }
  /// Stores of one value for each segment; they too can follow the last phase.
  llvm::ArrayRef<StoreOp> segmentStores() const { return segmentStores_; }
  llvm::ArrayRef<AccumulateOp> accumulations() const { return accumulations_; }
  llvm::ArrayRef<PartialOp> partials() const { return partials_; }
  bool hasReduce() const { return !nest().getOps<ReduceOp>().empty(); }
  /// Whether every element is independent of the others.
  bool isMap() const { return isMap_; }

  /// The ops that vary by column and that `phase` needs, in order; not its reductions and effects.
  /// An earlier phase's reduction per segment is among them, as if it were a load.
  llvm::SmallVector<mlir::Operation *> sweptOps(const Phase &phase) const;

private:
  NestOp nest_;
  llvm::DenseMap<mlir::Value, Level> levels_;
  llvm::DenseSet<mlir::Value> withinSegment_;
  llvm::SmallVector<Phase> phases_;
  llvm::SmallVector<mlir::Operation *> rowEffects_;
  llvm::SmallVector<StoreOp> segmentStores_;
  llvm::SmallVector<AccumulateOp> accumulations_;
  llvm::SmallVector<PartialOp> partials_;
  bool isMap_;
};

/// The parts and sizes of a kernel.product.
struct Product {
  explicit Product(ProductOp op);

  NestOp lhs, rhs, epilogue;
  llvm::ArrayRef<Size> batch, depth;
  Size m, n;
  FeedOp lhsFeed;
  llvm::SmallVector<FeedOp, 2> rhsFeeds;

  Size k() const { return product(depth); }
  Size batchCount() const { return product(batch); }
  mlir::Type feedType() const { return lhsFeed->getOperand(0).getType(); }
};

/// The product that is all of `launch`, if it has one.
inline ProductOp productOf(LaunchOp launch) {
  return llvm::dyn_cast<ProductOp>(launch.getBody()->front());
}

} // namespace nf::kernel
