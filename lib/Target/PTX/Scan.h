// The kernel of a nest whose rows are in order. A thread takes one column through all rows, with
// its carries in registers: the columns are all that can run at once, so none are packed.
#pragma once

#include "KernelBuilder.h"

namespace nf::ptx {

ScheduledLaunch scheduleScan(mlir::Operation *gpuModule, kernel::NestOp nest,
                             const Overrides &overrides);

} // namespace nf::ptx
