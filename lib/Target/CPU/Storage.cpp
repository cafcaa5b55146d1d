#include "Storage.h"

#include "Bits.h"

#include <bit>

using namespace mlir;

namespace nf::cpu {
namespace {

/// The stack that kept values may take, and that partial sums may.
constexpr int64_t kKeptBytes = 256 * 1024, kPartialBytes = 64 * 1024;
/// What is asked of memory ahead of its use, by all loads together.
constexpr int64_t kPrefetchBytes = 12 * 1024;
/// Smaller inputs are probably in the second cache.
constexpr int64_t kLeastPrefetchedBytes = 1024 * 1024;
/// With longer rows, the next would push the present one out of the second cache.
constexpr int64_t kMostPrefetchedRowBytes = 192 * 1024;
/// A kernel that moves this much pushes its results out of the cache before anything reads them.
constexpr int64_t kLeastStreamedBytes = 24 * 1024 * 1024;

/// Row by row, such an access would take a cache line for each element.
bool isTransposed(const Nest &nest, Operation *op) {
  ArrayRef<Size> strides = kernel::stridesOf(op);
  auto load = dyn_cast<kernel::LoadOp>(op);
  return (load ? !load.getMask() && !isBitAccess(op) : isa<kernel::StoreOp>(op)) &&
         nest.rowCount() != 1 && strides[nest.rowAxes().size() - 1] == 1 && strides.back() != 0 &&
         strides.back() != 1;
}

/// If a band of each kept value and transposed store fits the stack, the schedule gets them.
bool tryToKeep(const Nest &nest, const KeptValues &kept, ArrayRef<Operation *> transposed,
               const Size &band, SizeFacts &facts, Schedule &schedule) {
  int64_t bytesPerColumn = 0;
  for (Value value : llvm::make_first_range(kept))
    bytesPerColumn += bytesOf(value.getType());
  for (Operation *store : llvm::make_filter_range(transposed, llvm::IsaPred<kernel::StoreOp>))
    bytesPerColumn += bytesOf(store->getOperand(0).getType());
  if (bytesPerColumn == 0)
    return false;
  // Whole packs are kept, and with several column axes the last may start at any column. The spare
  // pack also keeps rows from sharing the cache's sets.
  Size pitch = (ceilDiv(nest.width(), kMaxLanes) + 1) * kMaxLanes, elements = band * pitch;
  int64_t room = kKeptBytes / bytesPerColumn;
  if (!facts.isAtMost(elements, room))
    return false;
  schedule.kept = kept;
  schedule.transposed.assign(transposed);
  schedule.band = band;
  schedule.keptPitch = pitch;
  schedule.keptElements = elements.constant().value_or(room);
  return true;
}

bool tryToTranspose(const Nest &nest, KeptValues kept, SizeFacts &facts, const Overrides &overrides,
                    Schedule &schedule) {
  SmallVector<Operation *> accesses;
  for (Operation &op : *nest.nest().getBody()) {
    if (!isTransposed(nest, &op))
      continue;
    accesses.push_back(&op);
    if (isa<kernel::LoadOp>(op))
      kept[op.getResult(0)] = 0;
  }
  if (accesses.empty())
    return false;
  if (overrides.keep != 0)
    kept = worthKeeping(nest, kept);

  // A narrow band's lines can wait in the cache while the band before it is worked on.
  constexpr int64_t kLeastBand = 4, kMostWaitingLines = 1024, kColumnsAhead = 32;
  int64_t loads = llvm::count_if(accesses, llvm::IsaPred<kernel::LoadOp>);
  Size isWide = isAtLeast(nest.width() * std::max<int64_t>(loads, 1), kMostWaitingLines + 1);
  schedule.transposedColumnsAhead = isWide * kColumnsAhead;
  schedule.transposedRowsAhead = (1 - isWide) * 2 * kMaxBand;
  uint64_t widest = std::min({kMaxBand, nest.columnAxes().back().constant().value_or(kMaxBand),
                              nest.rowAxes().back().constant().value_or(kMaxBand)});
  for (auto band = static_cast<int64_t>(std::bit_floor(widest)); band >= kLeastBand; band /= 2)
    if (tryToKeep(nest, kept, accesses, band, facts, schedule))
      return true;
  return false;
}

bool isDenseAlongRow(kernel::LoadOp load, ArrayRef<Size> columns) {
  Size dense = 1;
  for (auto [size, stride] : llvm::zip(llvm::reverse(columns), llvm::reverse(load.getStrides()))) {
    if (stride != dense)
      return false;
    dense *= size;
  }
  return true;
}

/// Each sweep's share is that of its time, so that memory is asked at an even rate.
void shareRow(ArrayRef<kernel::LoadOp> loads, MutableArrayRef<SweepSchedule> sweeps) {
  int64_t total = 0, done = 0;
  for (const SweepSchedule &sweep : sweeps)
    total += sweep.work.cost;
  auto partsDone = [&] {
    return static_cast<int>(llvm::divideNearest(done * kPrefetchParts, total));
  };
  for (SweepSchedule &sweep : sweeps) {
    sweep.prefetched.assign(loads);
    sweep.firstPart = partsDone();
    done += sweep.work.cost;
    sweep.parts = partsDone() - sweep.firstPart;
  }
}

} // namespace

void chooseKept(const Nest &nest, SizeFacts &facts, const Overrides &overrides,
                Schedule &schedule) {
  KeptValues hoisted = overrides.keep == 0 ? KeptValues() : worthHoisting(nest);
  if (overrides.transpose != 0 && tryToTranspose(nest, hoisted, facts, overrides, schedule))
    return;
  if (overrides.keep != 0)
    tryToKeep(nest, worthKeeping(nest, hoisted), {}, schedule.band, facts, schedule);
}

// In place, a core's prefetcher runs on into the next worker's sums and takes them, every row.
void choosePartials(const Nest &nest, SizeFacts &facts, Schedule &schedule) {
  int64_t bytesPerColumn = 0;
  for (kernel::AccumulateOp op : nest.accumulations())
    if (!op.getPerRow())
      bytesPerColumn +=
          (op.getKind() == ReduceKind::Spread ? 2 : 1) * bytesOf(op.getValue().getType());
  if (bytesPerColumn == 0)
    return;
  int64_t room = kPartialBytes / bytesPerColumn;
  schedule.accumulatesInPlace = !facts.isAtMost(nest.width(), room);
  if (!schedule.accumulatesInPlace)
    schedule.partialElements = nest.width().constant().value_or(room);
}

// The processor's own prefetcher stops at each page, and while a later phase works in the cache.
void choosePrefetch(const Nest &nest, SizeFacts &facts, Schedule &schedule) {
  size_t rowAxes = nest.rowAxes().size();
  ArrayRef<Size> columns = nest.columnAxes();
  bool isOneRow = nest.rowCount() == 1, areDense = true;
  SmallVector<kernel::LoadOp> loads;
  int64_t bytesPerColumn = 0;
  for (auto load : nest.nest().getOps<kernel::LoadOp>())
    if (!load.getMask() && !isBitAccess(load) && load.getStrides().back() == 1 &&
        (isOneRow || load.getStrides()[rowAxes - 1] != 0)) {
      loads.push_back(load);
      bytesPerColumn += bytesOf(load.getType());
      areDense &= isDenseAlongRow(load, columns);
    }
  Size rowBytes = nest.width() * bytesPerColumn;
  Size isLarge = isAtLeast(nest.rowCount() * rowBytes, kLeastPrefetchedBytes);
  if (isLarge == 0)
    return;
  auto stepsOf = [](const Size &bytes) { return ceilDiv(kPrefetchBytes, max(bytes, 1)); };

  if (areDense && !isOneRow && nest.partials().empty() &&
      facts.isAtMost(rowBytes,
                     nest.phases().size() > 1 ? kMostPrefetchedRowBytes : kPrefetchBytes)) {
    schedule.prefetch = {rowAxes - 1, isLarge * max(schedule.band, stepsOf(rowBytes))};
    return shareRow(loads, schedule.sweeps);
  }
  size_t last = rowAxes + columns.size() - 1;
  schedule.prefetch = areDense
                          ? Prefetch{last, isLarge * stepsOf(bytesPerColumn)}
                          : Prefetch{last - 1, isLarge * stepsOf(columns.back() * bytesPerColumn)};
  for (SweepSchedule &sweep : schedule.sweeps)
    llvm::copy_if(loads, std::back_inserter(sweep.prefetched),
                  [&](Operation *load) { return llvm::is_contained(sweep.work.ops, load); });
}

void chooseStreamed(const Nest &nest, const Overrides &overrides, Schedule &schedule) {
  if (schedule.sweeps.empty())
    return;
  DenseSet<Value> read;
  int64_t bytesPerColumn = 0;
  for (auto load : nest.nest().getOps<kernel::LoadOp>()) {
    read.insert(load.getBuffer());
    if (nest.variesAlongRun(load) &&
        (nest.rowCount() == 1 || load.getStrides()[nest.rowAxes().size() - 1] != 0))
      bytesPerColumn += bytesOf(load.getType());
  }
  for (Operation *write : schedule.sweeps.back().work.writes) {
    auto store = dyn_cast<kernel::StoreOp>(write);
    if (!store || read.contains(store.getBuffer()))
      continue;
    int64_t bytes = bytesOf(store.getValue().getType());
    bytesPerColumn += bytes;
    if (store.getStrides().back() == 1)
      schedule.streamed.push_back(store);
    else if (llvm::is_contained(schedule.transposed, write) &&
             *schedule.band.constant() * bytes == kCacheLineBytes)
      schedule.streamedBands.push_back(write);
  }
  // Totals are small beside the partial sums that they come from.
  bool hasTotals = !nest.nest().getOps<kernel::TotalOp>().empty();
  Size bytes = nest.rowCount() * nest.width() * bytesPerColumn;
  schedule.streams = overrides.stream ? Size(*overrides.stream)
                     : hasTotals      ? Size(0)
                                      : isAtLeast(bytes, kLeastStreamedBytes);
  if (schedule.streams == 0) {
    schedule.streamed.clear();
    schedule.streamedBands.clear();
  }
}

} // namespace nf::cpu
