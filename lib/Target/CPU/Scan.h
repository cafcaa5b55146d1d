// The kernel of a nest whose rows are in order. A pack of columns goes through all rows, with its
// carries in registers, and threads share the packs out.
#pragma once

#include "KernelBuilder.h"
#include "Overrides.h"

namespace nf::cpu {

ScheduledLaunch scheduleScan(kernel::NestOp nest, const Processor &processor,
                             const Overrides &overrides);

} // namespace nf::cpu
