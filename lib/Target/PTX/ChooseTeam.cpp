#include "ChooseTeam.h"

using namespace mlir;

namespace nf::ptx {

SweptLoads::SweptLoads(const kernel::NestAnalysis &analysis, const Packing &packing) {
  for (const kernel::Phase &phase : analysis.phases())
    for (Operation *op : analysis.sweptOps(phase))
      if (isa<kernel::LoadOp>(op) && !maskOf(op) && !isOfBits(op) &&
          packing.isVector(op->getResult(0)))
        ++sweeps[op];
  for (bool isReused : {true, false})
    for (auto [op, count] : sweeps)
      if ((count > 1) == isReused)
        (isWeight(op) ? weights : row).push_back(cast<kernel::LoadOp>(op));
  // A lone row shares nothing with others.
  if (row.empty() && analysis.accumulations().empty())
    std::swap(row, weights);
  for (kernel::LoadOp load : row) {
    stepBytes += packing.lanes * bytesOf(load.getType());
    accessBytes = std::min(accessBytes, packing.lanes * bytesOf(load.getType()));
  }
  stepBytes = std::max(stepBytes, packing.lanes * 2);
}

namespace {

constexpr int kMaxBlockThreads = 512; // Leaves a thread 128 registers.
constexpr int kSmallBlockThreads = 256;
constexpr int kMaxCluster = 8; // The largest that every sm_90 card allows.
constexpr int kMaxSteps = 32;
/// The most that a thread takes of a row.
constexpr int kMaxThreadBytes = 256;
constexpr int64_t kMostShortColumns = 1 << 30;

int floorPowerOfTwo(int64_t value) { return static_cast<int>(std::bit_floor<uint64_t>(value)); }
/// Whether rounding `count` up to a multiple of `unit` leaves over an eighth idle.
bool isWasteful(int64_t count, int64_t unit) {
  return ceilQuotient(count, unit) * unit * 7 > count * 8;
}

bool takesBands(const kernel::NestAnalysis &analysis, SizeFacts &facts) {
  kernel::NestOp nest = analysis.nest();
  return analysis.hasReduce() && nest.getSegmentAxes() == 0 &&
         nest.getOps<kernel::TotalOp>().empty() && liesAcrossRows(analysis) &&
         facts.isAtMost(analysis.width(), kWidestBand);
}

class TeamChooser {
public:
  TeamChooser(const kernel::NestAnalysis &analysis, SizeFacts &facts, Target target,
              const Overrides &overrides)
      : analysis_(analysis), nest_(analysis.nest()), facts_(facts), target_(target),
        overrides_(overrides), accumulates_(!analysis.accumulations().empty()),
        maxCluster_(target == Target::SM90A ? overrides.cluster.value_or(kMaxCluster) : 1),
        blockWarps_(overrides.blockThreads.value_or(kMaxBlockThreads) / kWarpThreads),
        schedule_{.packing = choosePacking(analysis, facts, takesBands(analysis, facts))},
        loads_(analysis, schedule_.packing), packs_(packsOf(analysis.width())),
        segmentPacks_(max(packsOf(analysis.segmentWidth()), 1)) {}

  RowSchedule choose() && {
    llvm::append_range(schedule_.rowExtents, nest_.getRows().drop_front(nest_.getBatchAxes()));
    schedule_.steps = overrides_.steps.value_or(
        hasTotals()
            ? 1
            : std::clamp(floorPowerOfTwo(kUsualThreadBytes * 3 / 2 / loads_.stepBytes), 1, 16));
    if (!analysis_.hasReduce())
      cutRow();
    else if (schedule_.packing.isAcrossRows)
      takeBand();
    else if (overrides_.stream == 1 || !(hasSegments() ? holdSegments() : holdRow()))
      streamRow();
    schedule_.persistent =
        accumulates_ || schedule_.streams ||
        (overrides_.persistent == 1 && analysis_.hasReduce() && schedule_.slices == 1);
    return std::move(schedule_);
  }

private:
  bool hasTotals() { return !nest_.getOps<kernel::TotalOp>().empty(); }
  bool hasSegments() { return nest_.getSegmentAxes() > 0; }
  Size packsOf(const Size &columns) const {
    return ceilDiv(columns.substitute(facts_.fixed()), schedule_.packing.columns());
  }
  /// The packs that fill a line of the cache.
  int linePacks() const { return std::min(kLineBytes / loads_.accessBytes, kWarpThreads); }
  int maxWarps() const { return blockWarps_ * maxCluster_; }

  /// Where nothing is summed down the columns, reading a row again costs least if it streams.
  int maxSteps() {
    int64_t bytes = kMaxThreadBytes;
    if (!accumulates_ && target_ != Target::SM90A)
      bytes = std::min(bytes, sharedBytesPerBlock(target_, facts_) / kMaxBlockThreads);
    return std::clamp(floorPowerOfTwo(bytes / loads_.stepBytes), schedule_.steps, kMaxSteps);
  }

  /// The most that `count` is in this class of sizes, if that is known to be within `limit`.
  /// Classes start at `least`, and grow fourfold up to `fine`, and then twofold.
  std::optional<int64_t> boundOn(const Size &count, int64_t least, int64_t fine, int64_t limit) {
    if (std::optional<int64_t> constant = count.constant())
      return *constant <= limit ? std::optional(std::max<int64_t>(*constant, 1)) : std::nullopt;
    int64_t bound = least;
    while (bound < limit && !facts_.isAtMost(count, bound))
      bound *= bound < fine ? 4 : 2;
    bound = std::min(bound, limit);
    return facts_.isAtMost(count, bound) ? std::optional(bound) : std::nullopt;
  }

  void padSegments(const Size &packs) {
    schedule_.paddedSegment = packs * schedule_.packing.lanes;
    packs_ = analysis_.segmentCount().substitute(facts_.fixed()) * packs;
  }

  /// These two are false if the row is not known to fit a team.
  bool holdRow() {
    int64_t blockPacks = int64_t{blockWarps_} * kWarpThreads * schedule_.steps;
    int64_t maxThreads = int64_t{maxWarps()} * kWarpThreads;
    std::optional<int64_t> bound =
        boundOn(packs_, int64_t{2} * schedule_.steps, blockPacks, maxThreads * maxSteps());
    if (!bound)
      return false;
    // Longer steps repay the wait for a large cluster.
    if (!accumulates_ && !hasTotals() && !overrides_.steps &&
        *bound > int64_t{kSmallBlockThreads} * kMaxCluster / 2 * schedule_.steps)
      schedule_.steps = std::min(2 * schedule_.steps, maxSteps());
    while (*bound > maxThreads * schedule_.steps)
      schedule_.steps *= 2;
    int threads = ceilQuotient(*bound, schedule_.steps);
    // A warp takes up to half as much again, rather than leave most of a second one idle.
    if (threads > kWarpThreads && 2 * threads <= 3 * kWarpThreads && !overrides_.steps &&
        !hasTotals())
      threads = kWarpThreads;
    if (threads > kWarpThreads) {
      spanBlocks(ceilQuotient(threads, kWarpThreads));
      return true;
    }
    // A team's step covers a line of the cache, or all of the row.
    int covering = static_cast<int>(std::min<int64_t>(*bound, linePacks()));
    shareWarp(ceilPowerOfTwo(std::max({threads, covering, schedule_.segmentThreads})));
    schedule_.steps = ceilQuotient(*bound, schedule_.stride);
    if (hasTotals() && !accumulates_) {
      schedule_.threads = schedule_.maxThreads = kMapThreads;
      schedule_.slices = kMapThreads / schedule_.stride;
    }
    return true;
  }

  bool holdSegments() {
    std::optional<int64_t> known = segmentPacks_.constant();
    if (known && *known <= kWarpThreads) {
      schedule_.segmentThreads = ceilPowerOfTwo(*known);
      padSegments(schedule_.segmentThreads);
      return holdRow();
    }
    int &steps = schedule_.steps;
    auto warpPacks = [&] { return int64_t{kWarpThreads} * steps; };
    constexpr int kStepsForAnyWidth = 4;
    // Long steps repay the shuffles of the many reductions.
    if (known && !accumulates_ && !overrides_.steps)
      steps = maxSteps();
    while (steps > 1 && !overrides_.steps &&
           (known ? isWasteful(*known, warpPacks()) : steps > kStepsForAnyWidth))
      steps /= 2;
    for (int first = steps, most = maxSteps(); steps <= most; steps *= 2) {
      padSegments(ceilDiv(segmentPacks_, warpPacks()) * warpPacks());
      int64_t least = steps == first ? blockWarps_ : maxWarps();
      if (auto warps = boundOn(floorDiv(packs_, warpPacks()), least, 0, maxWarps())) {
        spanBlocks(static_cast<int>(*warps));
        return true;
      }
      if (steps * 2 > most) {
        steps = first;
        break;
      }
    }
    return false;
  }

  /// For a row too long to hold, and for one of which nothing is known. A tile lies in one segment.
  void streamRow() {
    schedule_.streams = true;
    schedule_.hasShortRows = false;
    schedule_.segmentThreads = 0;
    if (hasSegments())
      packs_ = segmentPacks_;
    int64_t clusterPacks = int64_t{maxWarps()} * kWarpThreads * schedule_.steps;
    bool isLong =
        maxCluster_ > 1 && (overrides_.cluster || facts_.isAtMost(-packs_, -clusterPacks));
    spanWarps(isLong ? maxCluster_ : 1, blockWarps_);
    if (!hasSegments())
      return;
    Size tilePacks = schedule_.threads * schedule_.cluster * schedule_.steps;
    schedule_.tilesPerSegment = ceilDiv(segmentPacks_, tilePacks);
    padSegments(schedule_.tilesPerSegment * tilePacks);
  }

  /// A block takes neighbouring rows, which lie side by side in memory.
  void takeBand() {
    constexpr int kLeastThreads = 128, kMostOperandBytes = 128;
    int64_t bound = boundOn(packs_, 16, kWidestBand, kWidestBand).value_or(kWidestBand);
    int &steps = schedule_.steps, &teams = schedule_.interleaved = linePacks();
    auto threads = [&] { return ceilQuotient(bound, steps) * teams; };
    int mostSteps = std::min(kMaxSteps, kMostOperandBytes / loads_.accessBytes);
    while (threads() > kMaxBlockThreads)
      steps < mostSteps ? steps *= 2 : teams /= 2;
    while (accumulates_ && !overrides_.steps && threads() > kSmallBlockThreads && steps < mostSteps)
      steps *= 2;
    while (threads() < kLeastThreads && teams < kWarpThreads)
      teams *= 2;
    steps = std::min(steps, ceilPowerOfTwo(bound));
    schedule_.stride = kWarpThreads / teams;
    spanWarps(1, ceilQuotient(threads(), kWarpThreads));
    schedule_.rowExtents.back() = floorDiv(schedule_.rowExtents.back(), schedule_.packing.lanes);
  }

  /// With no reduction along it, the parts of a row need not know of each other.
  void cutRow() {
    if (hasSegments())
      padSegments(segmentPacks_);
    std::optional<int64_t> packs = packs_.constant();
    schedule_.hasShortRows = packs && *packs * schedule_.packing.lanes < kMostShortColumns;
    int threads = accumulates_ ? cutIntoStrips(packs) : cutIntoShares();
    schedule_.steps =
        std::clamp(ceilQuotient(packs.value_or(kMostShortColumns), threads), 1, schedule_.steps);
    schedule_.blocksPerRow = max(ceilDiv(packs_, int64_t{threads} * schedule_.steps), 1);
  }

  /// A block takes a narrow strip of many rows: its teams leave one partial result between them.
  /// These two give the threads of a block that lie along a row.
  int cutIntoStrips(std::optional<int64_t> packs) {
    int stride = packs ? std::min(ceilPowerOfTwo(std::min(*packs, kMostShortColumns)), kWarpThreads)
                       : linePacks();
    while (packs && stride > linePacks() && isWasteful(*packs, stride))
      stride /= 2;
    shareWarp(stride);
    schedule_.steps = overrides_.steps.value_or(std::max(1, 4 / schedule_.packing.lanes));
    return stride;
  }

  int cutIntoShares() {
    schedule_.spansWarps = true;
    schedule_.threads = schedule_.maxThreads = kMapThreads;
    schedule_.steps = overrides_.steps.value_or(std::min(2 * schedule_.steps, 16));
    return kMapThreads;
  }

  void shareWarp(int stride) {
    schedule_.stride = stride;
    schedule_.threads = schedule_.maxThreads =
        overrides_.blockThreads.value_or(accumulates_ ? kSmallBlockThreads : 128);
  }

  void spanBlocks(int warps) {
    int each =
        accumulates_ || overrides_.blockThreads ? blockWarps_ : kSmallBlockThreads / kWarpThreads;
    int needed = ceilPowerOfTwo(ceilQuotient(warps, each));
    int cluster = std::min(maxCluster_, overrides_.cluster.value_or(needed));
    spanWarps(cluster, ceilQuotient(warps, cluster));
  }

  /// Gives a row as many warps as it fills, counted at the launch if the width is not compiled in.
  void spanWarps(int cluster, int mostInBlock) {
    Size warps = ceilDiv(packs_, int64_t{schedule_.stride} * schedule_.steps * cluster);
    schedule_.spansWarps = true;
    schedule_.blocksPerRow = schedule_.cluster = cluster;
    schedule_.threads = min(max(warps, 1), mostInBlock) * kWarpThreads;
    schedule_.maxThreads =
        static_cast<int>(schedule_.threads.constant().value_or(mostInBlock * kWarpThreads));
  }

  const kernel::NestAnalysis &analysis_;
  kernel::NestOp nest_;
  SizeFacts &facts_;
  Target target_;
  const Overrides &overrides_;
  bool accumulates_;
  int maxCluster_, blockWarps_;
  RowSchedule schedule_;
  SweptLoads loads_;
  /// Of a row, with its padding, and of a segment, without.
  Size packs_, segmentPacks_;
};

} // namespace

RowSchedule chooseTeam(const kernel::NestAnalysis &analysis, SizeFacts &facts, Target target,
                       const Overrides &overrides) {
  return TeamChooser(analysis, facts, target, overrides).choose();
}

} // namespace nf::ptx
