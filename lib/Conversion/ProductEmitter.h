// One nf.fused_matmul as a kernel.product.
#pragma once

#include "NestEmitter.h"

namespace nf {

/// As emitNest.
void emitProduct(FusedMatmulOp op, kernel::LaunchOp launch, MemoryMap &memory);

} // namespace nf
