// What one task does of a matrix product.
#pragma once

#include "ProductSchedule.h"

#include "normfuse/Target/Common/Scheduling.h"

namespace nf::cpu {

/// `constants` are the operands of the program that never change.
ScheduledLaunch emitProduct(kernel::LaunchOp launch, const ProductSchedule &schedule,
                            const Processor &processor, const std::set<int> &constants);

} // namespace nf::cpu
