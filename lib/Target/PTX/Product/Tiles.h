// Which tile a block takes, and which of its elements a thread takes.
#pragma once

#include "../Memory.h"
#include "ProductSchedule.h"

namespace nf::ptx {

/// A known part and a part that differs by thread, whose set bits never coincide. Kept apart, the
/// known part ends in an instruction's offset.
struct Coordinate {
  Int base;
  int shift = 0;

  Coordinate operator+(int more) const { return {base, shift + more}; }
  /// Whether it is below `limit`.
  mlir::Value operator<(Int limit) const { return base + shift < limit; }
};

enum class Side : uint8_t { Left, Right };

/// Whole warps that work together.
struct Gang {
  int threads;
  /// This one's number among them.
  Int thread;
  /// Waits for the others, and orders their accesses to shared memory.
  std::function<void()> meet;
};

/// Rows of an operand, which are rows or columns of the result.
struct Span {
  Int first;
  /// How many of them exist; it may be negative.
  Int count;

  /// At most `most` rows, from row `skipped` of these on.
  Span part(Int skipped, int most) const;
};

/// One step along the depth.
struct Step {
  /// On each depth axis, of the first element.
  llvm::SmallVector<Int, 2> index;
  /// Whether the block is to take this step.
  mlir::Value exists;
  /// How many elements there are from the first on. Null if steps are whole.
  Int count;

  mlir::Value holds(KernelBuilder &b, Coordinate depth) const;
};

/// Goes down bands of a few rows of tiles, so that the blocks which run together take a squarish
/// part of the result, and find each other's operands in the L2 cache.
std::pair<Int, Int> rowAndColumnOf(KernelBuilder &b, Int number, const Size &rows,
                                   const Size &columns);

/// A tile of the result, and a share of its depth.
class Tile {
public:
  /// Tile `number` of those that `schedule` counts. Neighbours in that order share operands.
  Tile(KernelBuilder &b, const kernel::Product &product, const ProductSchedule &schedule,
       Int number);

  /// Step `number` of the share, which may be beyond its last.
  Step step(Int number) const;
  const Span &spanOf(Side side) const { return side == Side::Left ? rows : columns; }

  llvm::SmallVector<Int, 4> batch;
  Int flatBatch, share;
  Span rows, columns;
  /// In the share.
  Int steps;

private:
  KernelBuilder &b_;
  const ProductSchedule &schedule_;
  Size innerDepth_;
  Int firstStep_;
};

/// Deals the packs of a rectangle of `lines` by `length` elements to a gang. Neighbouring threads
/// have neighbouring packs, and a line is within one warp.
class Walk {
public:
  Walk(const Gang &gang, int lines, int length, int lanes);

  struct Visit {
    Coordinate line, start;
  };
  /// One for each of this thread's packs.
  llvm::SmallVector<Visit> visits;
  int threadsPerLine;
  /// Whether this thread has any; null if all have.
  mlir::Value isBusy;
};

} // namespace nf::ptx
