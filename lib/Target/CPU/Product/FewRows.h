// Multiplies a few packed rows by a right operand that is read once, where it lies.
#pragma once

#include "Operand.h"

namespace nf::cpu {

struct FewRowsWork {
  Matrix left, sums;
  Int rows;
  Range columns;
  const Depth &depth;
  /// Whether the sums are set rather than added to.
  mlir::Value isFirst;
};

/// For a right operand that runs along the depth: each sum is a dot product of two vectors.
void multiplyByDots(const Operand &right, const FewRowsWork &work);
/// For one that runs along the columns: its lines, each scaled, add up in `spare`.
void multiplyByScaledRows(const Operand &right, const FewRowsWork &work, const Matrix &spare);

/// A vector with the sum of each of `vectors`. Their number is a power of two, and at most `lanes`.
mlir::Value sumEach(KernelBuilder &b, Values vectors, int64_t lanes);

} // namespace nf::cpu
