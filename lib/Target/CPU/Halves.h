// f16 and bf16 travel through a kernel as i16, since LLVM calls a library for some uses of them.
#pragma once

#include "KernelBuilder.h"

namespace nf::cpu {

inline bool isHalf(mlir::Type type) { return type.isF16() || type.isBF16(); }
/// The type that stands for a scalar `type` of the nest.
mlir::Type carrierOf(mlir::Type type);

/// Converts a scalar or a vector between any two float types. It rounds once, to nearest even.
mlir::Value convertFloat(KernelBuilder &b, mlir::Value value, mlir::Type from, mlir::Type to);
/// Whole registers of f32 as bf16, with AVX512-BF16. Subnormal numbers become zeros.
mlir::Value narrowFlushingSubnormals(KernelBuilder &b, mlir::Value singles);

} // namespace nf::cpu
