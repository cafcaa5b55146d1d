// Where blocks that split a product's depth leave their results for the kernel that adds them.
#pragma once

#include "Tiles.h"

namespace nf::ptx {

/// Temporaries, each with one whole result for each share.
struct ShareBuffers {
  ShareBuffers(kernel::LaunchOp launch, const kernel::Product &product, Size count);

  Size count;
  /// For each right feed.
  llvm::SmallVector<mlir::Value, 2> sums;
  /// For each reduction of the left and of the right operand.
  llvm::SmallVector<kernel::ReduceOp> reductions[2];
  llvm::SmallVector<mlir::Value> totals[2];
  /// All of them.
  llvm::SmallVector<mlir::Value> all;
};

class Shares {
public:
  Shares(KernelBuilder &b, const kernel::Product &product, const ShareBuffers &buffers)
      : b_(b), product_(product), buffers_(buffers) {}

  /// `place` is a pack of the epilogue's nest, and `row` a row of an operand's.
  void storeSums(const Tile &tile, const Pack &place, llvm::ArrayRef<mlir::Value> sums) const;
  void storeTotals(Side side, const Tile &tile, const Pack &row,
                   llvm::ArrayRef<mlir::Value> totals) const;
  /// These combine the shares in their order.
  Values addSums(const Tile &tile, const Pack &place) const;
  Values combineTotals(Side side, const Tile &tile, const Pack &row) const;

private:
  /// A position within one share's result, and the size of that.
  struct Position {
    Int offset;
    Size pitch;
  };
  Position positionOfSum(const Tile &tile, const Pack &place) const;
  Position positionOfTotal(Side side, const Tile &tile, const Pack &row) const;
  mlir::Value pointer(mlir::Value buffer, Int share, const Position &position) const;
  mlir::Value combine(ReduceKind kind, mlir::Value buffer, const Position &position,
                      const Pack &place) const;

  KernelBuilder &b_;
  const kernel::Product &product_;
  const ShareBuffers &buffers_;
};

} // namespace nf::ptx
