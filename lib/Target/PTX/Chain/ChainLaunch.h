// The launches of one chain.
#pragma once

#include "../KernelBuilder.h"

namespace nf::ptx {

/// Chooses a schedule for the chain that is all of `op`, and emits its kernels in `gpuModule`.
ScheduledLaunch scheduleChain(mlir::Operation *gpuModule, kernel::LaunchOp op,
                              ScheduleContext &context, const Overrides &overrides);

} // namespace nf::ptx
