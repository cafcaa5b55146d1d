// How a product is shared out among threads.
#pragma once

#include "ProductSchedule.h"

namespace nf::cpu {

/// Needs the rest of the schedule.
Partition choosePartition(const ProductSchedule &schedule, SizeFacts &facts,
                          const Overrides &overrides);

} // namespace nf::cpu
