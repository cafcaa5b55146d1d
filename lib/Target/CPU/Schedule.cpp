#include "Schedule.h"

#include "Bits.h"
#include "Storage.h"

#include "llvm/ADT/StringExtras.h"

#include <bit>

using namespace mlir;

namespace nf::cpu {
namespace {

/// A band of rows has about this many elements, and so stays in the first cache.
constexpr int64_t kBandElements = 1024;
/// The cost of a sweep that is no more than loads, stores and a little arithmetic.
constexpr int64_t kCheapSweep = 24;
/// The work of folding a row's reductions and of the arithmetic on their results.
constexpr int64_t kWorkPerRowAndPhase = 256;

/// Of the type that arithmetic is done in.
int64_t numberBytes(const Nest &nest) {
  for (Operation &op : *nest.nest().getBody())
    if (op.getNumResults() == 1 && op.getResult(0).getType().isF64() &&
        (isa<kernel::ReduceOp>(op) || nest.variesAlongRun(op.getResult(0))))
      return 8;
  return 4;
}

/// Enough running results to hide the latency of an add, and few enough for AVX2's registers.
int64_t slotsFor(const Nest &nest, int phase, ArrayRef<Operation *> reductions) {
  auto isDouble = [](Operation *op) { return op->getOperand(0).getType().isF64(); };
  int64_t slots = (reductions.size() <= 1   ? 64
                   : reductions.size() <= 3 ? 32
                                            : 16) /
                  (llvm::any_of(reductions, isDouble) ? 2 : 1);
  // Slots that no column reaches would only be more to fold.
  constexpr int64_t kLeastSlots = 8;
  bool isBySegment = phase != kPrelude && !nest.phases()[phase].segmentReductions.empty();
  int64_t span = (isBySegment ? nest.segmentWidth() : nest.width()).constant().value_or(slots);
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp(span, kLeastSlots, slots)));
}

/// Wider packs give the processor independent work to overlap, but take longer to compile.
int64_t registersPerPack(const SweepWork &work) {
  constexpr int64_t kDear = 128, kDearest = 512;
  constexpr size_t kMostWritesOfWidePack = 5;
  int64_t registers = work.cost <= kCheapSweep || work.cost > kDearest ? 1
                      : work.cost <= kDear                             ? 4
                                                                       : 2;
  // So many results are independent work already, and several registers of each would spill.
  if (work.writes.size() > kMostWritesOfWidePack)
    registers = 1;
  // Two registers of f32 round to one of halves, and four to one of bytes.
  for (Operation *write : work.writes)
    registers = std::max(registers, 4 / bytesOf(write->getOperand(0).getType()));
  return registers;
}

/// Cuts the runs where windows open and close, if those are few and fall on whole registers.
void chooseCuts(const Nest &nest, int64_t leastLanes, SweepSchedule &sweep) {
  constexpr size_t kMostCuts = 7;
  std::optional<int64_t> length = nest.columnAxes().back().constant();
  std::set<int64_t> cuts;
  int64_t step = kColumnsPerUnit;
  for (Operation *op : sweep.work.ops)
    if (std::optional<Window> window = windowOf(op))
      for (int64_t cut : {window->begin, window->end})
        if (cut > 0 && cut < length.value_or(0)) {
          cuts.insert(cut);
          step = std::gcd(step, cut);
        }
  if (cuts.empty() || cuts.size() > kMostCuts || step < leastLanes)
    return;
  cuts.insert({0, *length});
  sweep.cuts.assign(cuts.begin(), cuts.end());
  sweep.lanes = std::min(sweep.lanes, static_cast<int>(step));
  sweep.unroll = std::min(sweep.unroll, static_cast<int>(step) / sweep.lanes);
}

SweepSchedule chooseSweep(const Nest &nest, int phase, const Processor &processor,
                          const KeptValues &kept, const Overrides &overrides) {
  SweepWork work = workOf(nest, phase, kept);
  int64_t line = kCacheLineBytes / numberBytes(nest);
  int64_t perRegister = processor.has("avx512f") ? line : line / 2;
  int64_t lanes = perRegister * (phase == kPrelude ? 1 : registersPerPack(work));
  // At most an eighth of the lanes may be idle, unless one register is too wide already.
  if (std::optional<int64_t> run = nest.columnAxes().back().constant()) {
    while (lanes > perRegister && (-*run & (lanes - 1)) > *run / 8)
      lanes /= 2;
    if (*run <= line / 2)
      lanes = line / 2;
  }
  lanes = overrides.lanes.value_or(lanes);

  // A turn of the loop goes once round the running results, or else covers whole cache lines.
  constexpr int64_t kMostCostUnrolled = 256;
  int64_t slots = slotsFor(nest, phase, work.reductions), columns = 2 * line;
  if (!work.reductions.empty()) {
    lanes = std::min(lanes, slots);
    columns = slots;
  }
  int64_t unroll = work.cost > kMostCostUnrolled || phase == kPrelude ? 1 : columns / lanes;
  unroll = std::clamp<int64_t>(overrides.unroll.value_or(unroll), 1, kColumnsPerUnit / lanes);
  SweepSchedule sweep{std::move(work), static_cast<int>(slots), static_cast<int>(lanes),
                      /*tailLanes=*/0, static_cast<int>(unroll)};
  chooseCuts(nest, line / 2, sweep);
  // A wide pack costs as much however short the run. Running results and bits need theirs.
  bool mayNarrow = sweep.work.reductions.empty() && llvm::none_of(sweep.work.ops, isBitAccess) &&
                   llvm::none_of(sweep.work.writes, isBitAccess);
  sweep.tailLanes = std::min(sweep.lanes, mayNarrow ? static_cast<int>(line) : sweep.lanes);
  return sweep;
}

/// The processor overlaps rows by itself, unless one reduction waits for another, or so much waits
/// for a reduction that it cannot see the next row.
Size chooseBand(const Nest &nest, const Overrides &overrides) {
  int phases = static_cast<int>(nest.phases().size());
  if (phases < 2 || nest.rowCount() == 1 || nest.nest().getSegmentAxes() != 0)
    return 1;
  if (overrides.band)
    return *overrides.band;
  if (phases == 2 && workOf(nest, 1, {}).cost <= kCheapSweep)
    return 1;
  return clamp(floorDiv(kBandElements / (phases == 2 ? 2 : 1), max(nest.width(), 1)), 1, kMaxBand);
}

Size totalWork(const Nest &nest, const Schedule &schedule) {
  Size perRow = kWorkPerRowAndPhase * std::max<int64_t>(std::ssize(nest.phases()), 1);
  for (const SweepSchedule &sweep : schedule.sweeps)
    perRow += nest.width() * sweep.work.cost;
  // Partial sums come from other cores' caches, or from memory.
  constexpr int64_t kCostOfPartial = 8;
  for (auto total : nest.nest().getOps<kernel::TotalOp>())
    perRow += nest.width() * total.getCount() * kCostOfPartial *
              kernel::numbersPerPartial(total.getKind());
  return nest.rowCount() * perRow;
}

} // namespace

std::string Schedule::str() const {
  auto describe = [](const SweepSchedule &sweep) {
    return std::to_string(sweep.unroll) + "x" + std::to_string(sweep.lanes);
  };
  std::string text = sweeps.empty()
                         ? "no sweep"
                         : (sweeps.size() == 1 ? "a sweep of " : "sweeps of ") +
                               llvm::join(llvm::map_range(sweeps, describe), " + ") + " lanes";
  if (std::optional<int64_t> rows = band.constant(); rows != 1)
    text += rows ? ", bands of " + std::to_string(*rows) + " rows" : ", short rows in bands";
  if (!transposed.empty())
    text += ", " + std::to_string(transposed.size()) + " transposed";
  if (!kept.empty())
    text += ", " + std::to_string(kept.size()) + " kept";
  if (prefetch.distance != 0)
    text += ", prefetched";
  if (!streamed.empty() || !streamedBands.empty())
    text += streams == 1 ? ", streamed" : ", streamed if large";
  return text;
}

Schedule chooseSchedule(const Nest &nest, const Processor &processor, SizeFacts &facts,
                        const Overrides &overrides) {
  Schedule schedule;
  schedule.band = chooseBand(nest, overrides);
  chooseKept(nest, facts, overrides, schedule);
  choosePartials(nest, facts, schedule);
  schedule.prelude = chooseSweep(nest, kPrelude, processor, schedule.kept, overrides);
  for (int phase = 0; phase < std::ssize(nest.phases()); ++phase)
    schedule.sweeps.push_back(chooseSweep(nest, phase, processor, schedule.kept, overrides));
  if (overrides.prefetch != 0)
    choosePrefetch(nest, facts, schedule);
  chooseStreamed(nest, overrides, schedule);
  schedule.work = totalWork(nest, schedule);
  return schedule;
}

} // namespace nf::cpu
