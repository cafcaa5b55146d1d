#include "ChainSchedule.h"

#include "../Bits.h"
#include "../Division.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;

namespace nf::cpu {
namespace {

constexpr int64_t kMostRowsOfFewInPanel = 32;
/// A block of a transposed load lies on the stack.
constexpr int64_t kMostBlockColumns = 512;
/// Reading an element of a matrix takes as long as this many multiplications.
constexpr int64_t kCostOfReading = 8;
constexpr int64_t kCostOfWeight = 20;

int64_t totalWidth(kernel::ChainOp op) {
  kernel::Chain chain(op);
  int64_t width = 0;
  for (const kernel::Chain::Score &score : chain.scores)
    width += widthOf(score.alongRows);
  for (const kernel::Chain::Output &output : chain.outputs)
    width += widthOf(output.matrix);
  return width;
}

void chooseFewRows(const Overrides &overrides, ChainSchedule &schedule) {
  constexpr int64_t kBlockColumns = 128, kMostScoreRows = 4;
  std::optional<int64_t> known = (schedule.chain.groupCount() * schedule.chain.m).constant();
  int64_t rows =
      std::clamp<int64_t>(known.value_or(kMostRowsOfFewInPanel), 1, kMostRowsOfFewInPanel);
  schedule.scoreRows = std::min<int64_t>(
      {static_cast<int64_t>(llvm::PowerOf2Ceil(rows)), kMostScoreRows, schedule.lanes});
  schedule.scoreColumns = schedule.lanes / schedule.scoreRows;
  schedule.panelRows = llvm::alignTo(rows, schedule.scoreRows);
  schedule.blockColumns =
      llvm::alignTo(overrides.blockColumns.value_or(kBlockColumns), schedule.lanes);
  schedule.jobs.count = schedule.chain.batchCount() * schedule.panelCount();
  schedule.jobs.parts = max(ceilDiv(schedule.columns, schedule.blockColumns), 1);
}

void choosePanels(const Processor &processor, const Overrides &overrides, int64_t width,
                  ChainSchedule &schedule) {
  const kernel::Chain &chain = schedule.chain;
  bool hasAVX512 = processor.has("avx512f");
  if (chain.feedType().isBF16() && processor.has("avx512bf16") && overrides.multiplier != 0)
    schedule.multiplier = Multiplier::Pairs;
  // A low panel wastes little beside the diagonal.
  schedule.panelRows = schedule.scoreRows = int64_t{2} * schedule.lanes;
  schedule.scoreColumns = hasAVX512 ? 8 : 6;
  int64_t unit = std::lcm(std::lcm(schedule.scoreColumns, kColumnsPadding), schedule.lanes);
  schedule.blockColumns = llvm::alignTo(
      std::min(overrides.blockColumns.value_or(hasAVX512 ? 64 : 48), kMostBlockColumns), unit);

  // A region takes half of the smallest second cache that such processors have.
  int64_t regionBytes = (hasAVX512 ? 512 : 128) * int64_t{1024};
  int64_t rows = overrides.region.value_or(regionBytes / (width * bytesOf(schedule.word)));
  constexpr int64_t kMostPanels = 32;
  schedule.jobs.count = chain.batchCount();
  schedule.jobs.parts = max(chain.groupCount() * schedule.panelCount(), 1);
  schedule.regionPanels = std::clamp<int64_t>(
      rows / schedule.panelRows, 1,
      std::min(schedule.jobs.parts.constant().value_or(kMostPanels), kMostPanels));

  for (auto load : schedule.middle.nest().getOps<kernel::LoadOp>()) {
    ArrayRef<Size> strides = load.getStrides().take_back(2);
    if (!load.getMask() && !isBitAccess(load) && strides[0] != 0 && strides[0] != 1 &&
        strides[1] != 0)
      schedule.staged.push_back(load);
  }
}

} // namespace

bool ChainSchedule::sumsDown() const {
  return llvm::any_of(chain.outputs, [](const auto &output) { return output.isSummedDown(); });
}

std::string ChainSchedule::str() const {
  if (hasFewRows)
    return llvm::formatv("chain of few rows, {0} at a time, blocks of {1} columns", scoreRows,
                         blockColumns);
  return llvm::formatv("packed chain{0}, panels of {1} rows, regions of {2}, blocks of {3} columns",
                       multiplier == Multiplier::Pairs ? " of bf16 pairs" : "", panelRows,
                       regionPanels * panelRows, blockColumns);
}

ChainSchedule chooseChainSchedule(kernel::ChainOp op, const Processor &processor, SizeFacts &facts,
                                  const Overrides &overrides) {
  kernel::Chain chain(op);
  ChainSchedule schedule{chain, Nest(chain.middle)};
  for (const kernel::Chain::Output &output : chain.outputs)
    schedule.epilogues.emplace_back(output.epilogue);
  schedule.word = chain.feedType().isF64() ? chain.feedType() : Float32Type::get(op.getContext());
  int64_t vectorBytes = processor.has("avx512f") ? 64 : processor.has("avx") ? 32 : 16;
  schedule.lanes = static_cast<int>(vectorBytes / bytesOf(schedule.word));
  schedule.accumulators = processor.has("avx512f") ? 24 : 12;
  schedule.prefetches = overrides.prefetch != 0;
  schedule.columns = chain.n;
  if (chain.diagonal) {
    schedule.diagonal = clamp(*chain.diagonal, -chain.m, chain.n);
    schedule.columns = min(chain.m + *schedule.diagonal, chain.n);
  }

  // With more rows, a panel that is partly idle is as fast as dot products.
  int64_t width = totalWidth(op), fewRows = overrides.fewRows.value_or(schedule.lanes);
  schedule.hasFewRows = !schedule.sumsDown() && fewRows > 0 && facts.isAtMost(chain.m, fewRows);
  if (schedule.hasFewRows) {
    chooseFewRows(overrides, schedule);
  } else {
    schedule.middle = Nest(chain.middle, Nest::Runs::AlongRows);
    choosePanels(processor, overrides, width, schedule);
  }

  schedule.cellsTogether = overrides.unroll.value_or(schedule.hasFewRows ? 4 : 2);

  Jobs &jobs = schedule.jobs;
  Size work = chain.batchCount() * (chain.groupCount() * chain.m + kCostOfReading) *
              (chain.n + kCostOfReading) *
              (width + costOf(schedule.middle) + (chain.weight ? kCostOfWeight : 0));
  jobs.threads = min(threadsFor(work, overrides), max(jobs.count * jobs.parts, 1));
  if (schedule.hasFewRows || schedule.sumsDown())
    jobs.leavesSums = min(mod(jobs.count, jobs.threads), 1);
  return schedule;
}

} // namespace nf::cpu
