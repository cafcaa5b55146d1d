// What one task does of a matrix product.
#pragma once

#include "ProductSchedule.h"

#include "normfuse/Target/Common/Scheduling.h"

namespace nf::cpu {

ScheduledLaunch emitProduct(kernel::LaunchOp launch, const ProductSchedule &schedule,
                            const Processor &processor);

} // namespace nf::cpu
