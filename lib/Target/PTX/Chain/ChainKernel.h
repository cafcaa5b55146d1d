// The blocks of one role in a chain's kernel.
#pragma once

#include "Results.h"

namespace nf::ptx {

/// `block` counts those of the role, and `memory` is shared, as SharedLayout divides it.
void emitRole(KernelBuilder &b, const kernel::Chain &chain, const ChainSchedule &schedule,
              const Role &role, Int block, mlir::Value memory, const SplitBuffers *buffers);

} // namespace nf::ptx
