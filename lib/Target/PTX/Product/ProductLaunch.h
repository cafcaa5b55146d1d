// Turns a launch that holds a product into its kernels.
#pragma once

#include "../KernelBuilder.h"

#include "normfuse/Target/Common/Scheduling.h"

namespace nf::ptx {

ScheduledLaunch scheduleProduct(mlir::Operation *gpuModule, kernel::LaunchOp op,
                                ScheduleContext &context, const Overrides &overrides);

/// From the lowest element that a store writes to the highest.
WrittenBuffer rangeOf(KernelBuilder &b, kernel::StoreOp store);
/// Where a launch is in the source, for a check's message.
std::string locationOf(kernel::LaunchOp op);

} // namespace nf::ptx
