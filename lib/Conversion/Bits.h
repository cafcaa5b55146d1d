#pragma once

#include "normfuse/Dialect/Kernel/IR/KernelOps.h"

namespace nf {

/// `buffer` takes a mask of `shape` in bits. Unless epilogues store all of it in whole words, or it
/// has one bit a row, it is stored in bytes first, and a last launch called `name` packs those.
void legalizeBitStores(mlir::BlockArgument buffer, llvm::ArrayRef<Size> shape,
                       llvm::StringRef name);

} // namespace nf
