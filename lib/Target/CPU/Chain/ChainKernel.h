// The kernels of a chain.
#pragma once

#include "ChainSchedule.h"

#include "normfuse/Target/Common/Scheduling.h"

namespace nf::cpu {

ScheduledLaunch emitChain(kernel::LaunchOp launch, const ChainSchedule &schedule,
                          const Processor &processor);

} // namespace nf::cpu
