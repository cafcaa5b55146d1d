// The kernel dialect: what both schedules consume.
#pragma once

#include "normfuse/Dialect/NF/IR/NFOps.h"

#include "normfuse/Dialect/Kernel/IR/KernelDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "normfuse/Dialect/Kernel/IR/KernelTypes.h.inc"
#define GET_OP_CLASSES
#include "normfuse/Dialect/Kernel/IR/KernelOps.h.inc"

namespace nf::kernel {

inline constexpr llvm::StringLiteral kAddressAttribute = "kernel.address";

inline mlir::Type elementTypeOf(mlir::Value buffer) {
  return llvm::cast<BufferType>(buffer.getType()).getElementType();
}
/// The bytes that `count` elements of a buffer take.
Size bytesOf(mlir::Value buffer, const Size &count);
/// A buffer's address in bytes, modulo kAddressModulus.
Size addressOf(mlir::Value buffer);
/// The strides of an index, load, store or total; empty for other ops.
llvm::ArrayRef<Size> stridesOf(mlir::Operation *op);
/// What workers leave for a reduction: a mean comes from the partial results of a spread.
inline ReduceKind partialKindOf(ReduceKind kind) {
  return isMoment(kind) ? ReduceKind::Spread : kind;
}
/// How many numbers a worker leaves for each result.
inline int64_t numbersPerPartial(ReduceKind kind) { return isMoment(kind) ? 3 : 1; }
Size offsetOf(mlir::Operation *op);

} // namespace nf::kernel
