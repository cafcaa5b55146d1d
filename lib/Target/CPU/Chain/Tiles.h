// The innermost loops of a chain: a tile of sums in vector registers.
#pragma once

#include "../Product/Lookahead.h"
#include "Scratch.h"

namespace nf::cpu {

/// The sums over `steps` of a word for each row times some vectors.
struct ChainTile {
  int64_t rows, vectors;
  /// The word of row `r` and step `s` is `r * rowPitch + s * stepPitch` from `factors`.
  mlir::Value factors;
  int64_t rowPitch, stepPitch;
  /// Vector `index` of step `first + offset`.
  llvm::function_ref<mlir::Value(Int first, int64_t offset, int64_t index)> vectorAt;
  Range steps;
  /// The steps in a turn of the loop. Unless their number is a constant, they are whole turns.
  int64_t turn = 1;
  const Lookahead *lookahead = nullptr;
};

/// The vectors of each row in turn.
Values multiply(KernelBuilder &b, const ChainSchedule &schedule, const ChainTile &tile);
/// Adds such a tile to `sums`. With `factors`, each row of those is first scaled by its own.
void accumulate(const Values &tile, int64_t rows, const Matrix &sums, mlir::Value factors);
/// The vectors across a tile: the fewest pieces of `width` that fit, all about equal.
int64_t vectorsAcross(const ChainSchedule &schedule, int64_t width, int64_t rows);

} // namespace nf::cpu
