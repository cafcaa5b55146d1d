// How a launch is shared out among tasks and threads.
#pragma once

#include "Schedule.h"

namespace nf::cpu {

struct Division {
  Size threads;
  Size tasks;
  /// The shares of a batch's rows, or of a row that is split for its partials.
  Size workers = 1;
  /// The tasks that divide one worker's columns, if no reduction runs along them.
  Size columnShares = 1;
};

/// `work` counts instructions times elements.
Size threadsFor(const Size &work, const Overrides &overrides);
/// Of a nest that is not a map.
Division divide(const Nest &nest, const Schedule &schedule, const Overrides &overrides);
/// Each task takes a share of every nest.
Division divideMaps(llvm::ArrayRef<Schedule> schedules, const Overrides &overrides);

} // namespace nf::cpu
