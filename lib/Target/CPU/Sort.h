#pragma once

#include "KernelBuilder.h"

namespace nf::cpu {

ScheduledLaunch emitSort(kernel::SortOp op, const Processor &processor);

} // namespace nf::cpu
