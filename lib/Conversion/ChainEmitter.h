// One nf.fused_chain region as a kernel.chain.
#pragma once

#include "NestEmitter.h"

namespace nf {

/// As emitNest.
void emitChain(FusedChainOp op, kernel::LaunchOp launch, MemoryMap &memory);

} // namespace nf
