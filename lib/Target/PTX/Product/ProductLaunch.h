// Turns a launch that holds a product into its kernels.
#pragma once

#include "../Schedule.h"

#include "normfuse/Target/Common/Scheduling.h"

namespace nf::ptx {

ScheduledLaunch scheduleProduct(mlir::Operation *gpuModule, kernel::LaunchOp op,
                                ScheduleContext &context, const Overrides &overrides);

} // namespace nf::ptx
