// The meaning of the nf dialect: a plain interpreter in f64. No MLIR header is needed here.
#pragma once

#include "normfuse/Support/Size.h"
#include "normfuse/Support/Status.h"

namespace mlir {
class Operation;
} // namespace mlir

namespace nf {

/// A dense tensor in row-major order. A scalar has no axes, and a mask holds 0 and 1.
struct ReferenceTensor {
  std::vector<int64_t> shape;
  std::vector<double> values;
  /// The value of a run-time integer, which no double could hold. Its one element means nothing.
  uint64_t integer = 0;
};

/// Runs a func.func in the nf dialect. Only nf.round rounds; nf.convert does not.
///
/// `sizes` gives the symbols their values. A symbol that is a whole axis of an argument may be left
/// out. An argument of the wrong shape, or an nf.require that fails, is an InvalidArgument error.
Result<std::vector<ReferenceTensor>> interpret(mlir::Operation *function,
                                               std::span<const ReferenceTensor> arguments,
                                               const SymbolValues &sizes);

} // namespace nf
