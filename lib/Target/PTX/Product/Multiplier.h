// How a warp multiplies its part of a step in shared memory.
#pragma once

#include "SharedTile.h"

namespace nf::ptx {

/// A warp has a rectangle of the tile, and a few slices of each step's depth.
class Multiplier {
public:
  virtual ~Multiplier() = default;

  int slices() const { return warpDepth_ / sliceDepth_; }
  /// A thread's part of the warp's rectangle, for each right feed.
  Values zeros() const;
  /// Whether there are registers to read a slice before the last one is multiplied.
  virtual bool readsAhead() const = 0;
  /// What this thread needs of a slice.
  virtual Values read(const OperandTile &lhs, const OperandTile &rhs, int slice) const = 0;
  virtual void multiply(llvm::ArrayRef<mlir::Value> slice, Values &sums) const = 0;
  /// The layers are the feeds of each warp along the depth in turn.
  virtual void deposit(llvm::ArrayRef<mlir::Value> sums, const SumTile &tile) const = 0;

protected:
  Multiplier(KernelBuilder &b, const ProductSchedule &schedule, mlir::Type element, int sliceBytes);

  KernelBuilder &b_;
  const ProductSchedule &schedule_;
  mlir::Type element_;
  int feeds_, warpRows_, warpColumns_, warpDepth_, sliceDepth_;
  Int lane_, firstRow_, firstColumn_, firstDepth_, firstLayer_;
};

std::unique_ptr<Multiplier> createFmaMultiplier(KernelBuilder &b, const ProductSchedule &schedule,
                                                mlir::Type element);
std::unique_ptr<Multiplier> createMmaMultiplier(KernelBuilder &b, const ProductSchedule &schedule,
                                                mlir::Type element);

inline mlir::Type sumTypeOf(mlir::Type feed) {
  return feed.isF64() ? feed : mlir::Float32Type::get(feed.getContext());
}

/// Tensor cores leave a thread two neighbours in each 8x8 block of sums. This stores the blocks of
/// 16 rows from `row` and `column` on, which go down and then across.
void depositFragments(KernelBuilder &b, llvm::ArrayRef<mlir::Value> sums, const SumTile &tile,
                      Coordinate layer, Coordinate row, Int column);

} // namespace nf::ptx
