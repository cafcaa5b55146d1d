// Loads and stores in buffers that hold one bit an element.
#pragma once

#include "Memory.h"

namespace nf::cpu {

bool isBitAccess(mlir::Operation *op);

mlir::Value loadBit(KernelBuilder &b, kernel::LoadOp op, const Place &place);
/// `mask` is null, a scalar or a vector. The lanes that are not read have any value.
mlir::Value loadBits(KernelBuilder &b, kernel::LoadOp op, const Size &stride, const Pack &pack,
                     mlir::Value mask);
/// The pack has 8, 16 or 32 lanes and starts at a multiple of that. Every lane is written.
void storeBits(KernelBuilder &b, kernel::StoreOp op, const Pack &pack, mlir::Value bits);

} // namespace nf::cpu
