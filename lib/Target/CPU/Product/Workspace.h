// The scratch memory of one task of a product.
#pragma once

#include "../KernelBuilder.h"
#include "ProductSchedule.h"

#include "llvm/ADT/MapVector.h"

namespace nf::cpu {

/// Words in rows.
struct Matrix {
  KernelBuilder *b;
  mlir::Value first;
  mlir::Type word;
  int64_t pitch;

  mlir::Value at(Int row, Int column) const {
    return b->advance(first, word, row * pitch + column);
  }
  mlir::Value at(int64_t row, int64_t column) const { return at(b->size(row), b->size(column)); }
  /// The part that starts there.
  Matrix from(Int row, Int column) const { return {b, at(row, column), word, pitch}; }
};

/// Where each part lies, in bytes.
struct WorkspaceLayout {
  explicit WorkspaceLayout(const ProductSchedule &schedule);

  /// In words. Each has a spare cache line, so that its rows fall in different sets of the cache.
  int64_t leftPitch, panelPitch, sumsPitch;
  /// The rows that a region can have, padding included.
  Size rows;
  Size left, right, sums, bytes;
  struct Reduction {
    Size partials, totals;
  };
  llvm::MapVector<mlir::Operation *, Reduction> reductions;
};

class Workspace {
public:
  Workspace(KernelBuilder &b, const ProductSchedule &schedule, const WorkspaceLayout &layout,
            mlir::Value scratch, Int task);
  /// One that has only panels, which start at `panels`.
  Workspace(KernelBuilder &b, const ProductSchedule &schedule, const WorkspaceLayout &layout,
            mlir::Value panels)
      : b_(b), schedule_(schedule), layout_(layout), panels_(panels) {}

  /// The packed left operand: a row for each row, and a column for each step.
  Matrix left() const;
  /// The packed right operand of the tile that holds `column`, from that column on: a row for each
  /// step, with the feeds side by side.
  Matrix panel(Int column) const;
  /// The sums of one of a region's blocks of columns. Each feed has `blockColumns` of a row.
  Matrix sums(Int block) const;
  /// Room for one more block of sums, where the right operand is not packed.
  Matrix spareSums() const;
  /// A reduction's result for each row of the region: over the present block in its own type, and
  /// over the earlier blocks in f64.
  mlir::Value partials(kernel::ReduceOp op, Int row) const;
  mlir::Value totals(kernel::ReduceOp op, Int row) const;

private:
  mlir::Value at(const Size &offset) const;

  KernelBuilder &b_;
  const ProductSchedule &schedule_;
  const WorkspaceLayout &layout_;
  mlir::Value start_, panels_;
};

} // namespace nf::cpu
