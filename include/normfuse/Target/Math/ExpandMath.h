#pragma once

#include <memory>
#include <utility>

namespace mlir {
class ImplicitLocOpBuilder;
class Pass;
class Value;
} // namespace mlir

namespace nf {

/// `nf-expand-math`: rewrites math.exp, log, tanh, erf, sin, cos, powf and rsqrt, on f32 and f64
/// scalars and 1-D vectors, so that the code calls no library on a CPU or a GPU.
///
/// It emits `arith`, `math.{absf,sqrt,copysign}` and `llvm.intr.fmuladd`, which is an FMA only
/// where the processor has one; for huge arguments of sin and cos also `scf.if` and
/// `vector.reduction`. docs/numbers.md states the errors.
std::unique_ptr<mlir::Pass> createExpandMathPass();

/// For a processor that scales by a power of two in one instruction: the floats y and n for which
/// y * 2^n, rounded once, has the bits that the pass gives for e^x.
std::pair<mlir::Value, mlir::Value> expandExpInParts(mlir::ImplicitLocOpBuilder &builder,
                                                     mlir::Value x);

} // namespace nf
