#include "Division.h"

#include "normfuse/Runtime/Program.h"

namespace nf::cpu {
namespace {

/// The work that pays for waking a thread: a few microseconds.
constexpr int64_t kGrain = 256 * 1024;
/// Where workers cannot follow the threads: enough for a large machine, with few partial results.
constexpr int64_t kMostWorkers = 128;
constexpr int64_t kLeastColumnsPerWorker = 8 * kBlockColumns;
/// With so many batches for each thread, it matters little that some get one more.
constexpr int64_t kBatchesPerThread = 4;

/// Bounds the rounding error of a worker's sums, which have two levels only on the stack.
int64_t mostRowsPerWorker(const Schedule &schedule) {
  return schedule.accumulatesInPlace ? kBlockRows : kBlockRows * kBlockRows;
}

} // namespace

Size threadsFor(const Size &work, const Overrides &overrides) {
  return clamp(floorDiv(work, overrides.grain.value_or(kGrain)), 1, Size::symbol(kThreadsSymbol));
}

Division divide(const Nest &nest, const Schedule &schedule, const Overrides &overrides) {
  Size threads = threadsFor(schedule.work, overrides);
  if (!nest.partials().empty()) {
    Size workers = clamp(ceilDiv(nest.width(), kLeastColumnsPerWorker), 1, kMostWorkers);
    return {threads, nest.rowCount() * workers, workers};
  }
  if (nest.accumulations().empty()) {
    threads = min(threads, max(nest.rowCount(), 1));
    return {threads, threads, threads};
  }

  Size rows = max(nest.batchRows(), 1), batches = max(nest.batchCount(), 1);
  if (nest.hasReduce()) {
    Size wanted =
        batches == 1 ? threads : min(ceilDiv(kBatchesPerThread * threads, batches), threads);
    wanted = min(wanted, rows);
    Size workers = wanted * ceilDiv(rows, wanted * mostRowsPerWorker(schedule));
    return {threads, nest.batchCount() * workers, workers};
  }
  Size workers =
      max(min(ceilDiv(rows, kBlockRows), kMostWorkers), ceilDiv(rows, mostRowsPerWorker(schedule)));
  Size shares =
      clamp(ceilDiv(nest.width(), kColumnsPerUnit), 1, ceilDiv(threads, batches * workers));
  return {threads, nest.batchCount() * workers * shares, workers, shares};
}

Division divideMaps(llvm::ArrayRef<Schedule> schedules, const Overrides &overrides) {
  Size work;
  for (const Schedule &schedule : schedules)
    work += schedule.work;
  // The sum over very many nests can outgrow a Size.
  Size threads = threadsFor(work, overrides);
  if (!threads.isValid())
    threads = Size::symbol(kThreadsSymbol);
  return {threads, threads};
}

} // namespace nf::cpu
