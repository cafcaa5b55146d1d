#include "Tile.h"

using namespace mlir;

namespace nf::cpu {

Range shareOf(KernelBuilder &b, const Size &count, const Size &unit, Int index, Int parts) {
  if (parts.constant() == 1)
    return {b.size(0), b.size(count)};
  Int units = b.size(ceilDiv(count, unit)), each = units / parts, extra = units % parts;
  auto start = [&](Int part) {
    return ((part * each + part.min(extra)) * b.size(unit)).min(b.size(count));
  };
  return {start(index), start(index + 1)};
}

Tile tileOf(KernelBuilder &b, const Nest &nest, const Schedule &schedule,
            const Division &division) {
  Int zero = b.size(0), one = b.size(1), task = b.task(), workers = b.size(division.workers);
  // Transposed bands start on cache lines if their tensors do.
  Size rowUnit = schedule.transposed.empty() ? 1 : schedule.band;

  if (nest.isMap()) {
    // Tasks divide the columns if there are too few rows to share evenly.
    constexpr int64_t kLeastUnitsPerTask = 8;
    Int tasks = b.size(division.tasks);
    Value byColumns = b.size(nest.rowCount()) < tasks * b.size(rowUnit * kLeastUnitsPerTask);
    byColumns = b.both(byColumns,
                       b.size(nest.rowCount() * kColumnsPerUnit) < b.size(nest.width() * rowUnit));
    Int share = b.select(byColumns, task, zero);
    return {shareOf(b, nest.rowCount(), rowUnit, task - share, b.select(byColumns, one, tasks)),
            shareOf(b, nest.width(), kColumnsPerUnit, share, b.select(byColumns, tasks, one)), zero,
            zero, share.isZero()};
  }
  if (!nest.partials().empty()) {
    Int row = task / workers, worker = task % workers;
    return {{row, row + 1},
            shareOf(b, nest.width(), kBlockColumns, worker, workers),
            row,
            worker,
            worker.isZero()};
  }
  if (nest.accumulations().empty())
    return {shareOf(b, nest.rowCount(), rowUnit, task, workers),
            {zero, b.size(nest.width())},
            zero,
            zero,
            zero.isZero()};

  Int shares = b.size(division.columnShares), share = task % shares;
  Int batch = task / shares / workers, worker = task / shares % workers;
  Range rows = shareOf(b, nest.batchRows(), rowUnit, worker, workers);
  Int first = batch * b.size(nest.batchRows());
  return {{first + rows.begin, first + rows.end},
          shareOf(b, nest.width(), kColumnsPerUnit, share, shares),
          batch,
          worker,
          share.isZero()};
}

} // namespace nf::cpu
