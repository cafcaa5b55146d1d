// One nf.fused region as a kernel.nest.
#pragma once

#include "normfuse/Dialect/Kernel/IR/KernelOps.h"

namespace nf {

/// Where a tensor lies between kernels.
struct Memory {
  mlir::Value buffer; ///< Or the value of a scalar argument.
  Shape strides;
  Size offset;

  /// A reduction that is still several results for each element, for kernel.total to combine.
  struct Partial {
    ReduceKind kind;
    Size count, pitch;
  };
  std::optional<Partial> partial;
};
using MemoryMap = llvm::DenseMap<mlir::Value, Memory>;

/// Masks and 8-bit numbers are bytes.
kernel::BufferType bufferTypeOf(TensorType type);

/// Memory before `launch` for `copies` of `result`, which a region yields as `member`. It is dense
/// in the order of `loops`, unless a reshape needs it row-major.
Memory allocate(kernel::LaunchOp launch, mlir::Value result, mlir::Value member,
                llvm::ArrayRef<int64_t> loops, const Size &copies);

/// Appends the nest to `launch`. `memory` holds the region's inputs, and those of its results whose
/// place is given; the others are allocated and added.
void emitNest(FusedOp region, kernel::LaunchOp launch, MemoryMap &memory);

} // namespace nf
