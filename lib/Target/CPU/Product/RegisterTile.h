// The innermost loop of a packed product: a tile of sums in vector registers.
#pragma once

#include "Lookahead.h"

namespace nf::cpu {

/// One tile's operands and sums, each from its first row and column.
struct TileWork {
  Matrix left, panel, sums;
  Int steps;
  /// Whether the sums are set rather than added to.
  mlir::Value isFirst;
  const std::optional<Lookahead> &lookahead;
};

/// `addend` plus the products of the words of two vectors.
mlir::Value multiplyWords(KernelBuilder &b, Multiplier multiplier, mlir::Value left,
                          mlir::Value right, mlir::Value addend);

/// Where vector `index` of a row of a tile goes among the sums.
int64_t columnOfVector(const ProductSchedule &schedule, int64_t index);
/// Sets or adds to `sums`. `tile` has `tileVectors` vectors for each row in turn.
void addToSums(KernelBuilder &b, const ProductSchedule &schedule, const Values &tile,
               const Matrix &sums, mlir::Value isFirst);

/// Calls `body` with the least of the schedule's heights that holds `rows`, or else the greatest.
void withTileHeight(KernelBuilder &b, const ProductSchedule &schedule, Int rows,
                    llvm::function_ref<void(int64_t height)> body);

void multiplyInRegisters(KernelBuilder &b, const ProductSchedule &schedule, int64_t height,
                         const TileWork &work);

} // namespace nf::cpu
