#include "Launch.h"

#include "Message.h"
#include "Module.h"

#include <cfenv>
#include <numeric>

namespace nf::sim {
namespace {

/// Polls with no write between them, after which no write is going to come.
constexpr uint64_t kMaxIdlePolls = uint64_t{1} << 18;

std::string_view describe(FaultKind kind) {
  switch (kind) {
  case FaultKind::OutOfBounds:
    return "access out of bounds";
  case FaultKind::Misaligned:
    return "misaligned access";
  case FaultKind::ReadOnlyWrite:
    return "write to read-only memory";
  case FaultKind::UnwrittenRead:
    return "read of memory never written";
  case FaultKind::SharedRace:
    return "race in shared memory";
  case FaultKind::DivergentBarrier:
    return "divergent barrier";
  case FaultKind::DivergentShuffle:
    return "divergent warp instruction";
  case FaultKind::Deadlock:
    return "deadlock";
  case FaultKind::RegisterRace:
    return "race on a register";
  case FaultKind::MissingFence:
    return "missing fence";
  case FaultKind::InvalidOperand:
    return "invalid operand";
  default:
    return "trap";
  }
}

/// The host program may flush denormals or round in another direction.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment &) = delete;
  DefaultFloatEnvironment &operator=(const DefaultFloatEnvironment &) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

private:
  std::fenv_t saved_{};
};

/// Visits 0 to count - 1 once each, with no table: a grid can be huge.
class StridedOrder {
public:
  StridedOrder(uint64_t count, uint64_t first, uint64_t stride)
      : count_(count), left_(count), next_(first % count), stride_(stride % count) {
    while (std::gcd(stride_, count_) != 1)
      ++stride_;
  }

  bool isDone() const { return left_ == 0; }
  uint64_t take() {
    uint64_t taken = next_;
    next_ = (next_ + stride_) % count_;
    --left_;
    return taken;
  }

private:
  uint64_t count_, left_, next_, stride_;
};

} // namespace

unsigned blocksPerMultiprocessor(const Card &card, unsigned threads, uint64_t sharedBytes) {
  return std::min<uint64_t>({kMaxBlocksPerMultiprocessor,
                             kMaxThreadsPerMultiprocessor / alignUp(threads, kWarpSize),
                             (card.sharedBytesPerBlock + kReservedSharedBytes) /
                                 (alignUp(sharedBytes, 128) + kReservedSharedBytes)});
}

Launch::Launch(const LaunchRequest &request, const Options &options, const RangeTable &ranges)
    : request_(request), options_(options), parameters_(request.parameters),
      global_(ranges, request.context, *request.module), randomState_(options.seed) {
  counts_.kernel = kernel().name;
  counts_.grid = shape().grid;
  counts_.block = shape().block;
  counts_.cluster = shape().cluster;
  counts_.sharedBytes = kernel().staticSharedBytes + shape().dynamicSharedBytes;
}

std::optional<Fault> Launch::run() {
  DefaultFloatEnvironment environment;
  runGrid();
  global_.report(counts_);
  for (auto [line, conflicts] : conflictsByLine_) {
    counts_.bankConflicts += conflicts;
    counts_.conflictsByLine.push_back({line, request_.module->quoteLine(line), conflicts});
  }
  return fault_;
}

void Launch::noteBankConflicts(unsigned line, unsigned conflicts) {
  if (conflicts != 0)
    conflictsByLine_[line] += conflicts;
}

// One cluster runs at a time, unless it spins on memory. Then more are started,
// up to what the card holds, as they may be the ones that it waits for.
void Launch::runGrid() {
  uint64_t capacity =
      std::max<uint64_t>(1, uint64_t{blocksPerMultiprocessor(options_.card, shape().block.volume(),
                                                             counts_.sharedBytes)} *
                                options_.card.multiprocessors / shape().cluster.volume());
  bool random = options_.seed != 0;
  uint64_t first = random ? nextRandom() : 0;
  StridedOrder order(shape().clusters().volume(), first, random ? nextRandom() : 1);

  std::deque<Cluster> clusters;
  while (true) {
    auto vacant = std::ranges::find_if(clusters, &Cluster::isFinished);
    if (!order.isDone() && (vacant != clusters.end() || clusters.size() < capacity)) {
      Cluster &cluster = vacant != clusters.end() ? *vacant : clusters.emplace_back(*this);
      cluster.start(unflatten(order.take(), shape().clusters()));
      noteProgress();
    }
    Cluster *unfinished = nullptr;
    for (Cluster &cluster : clusters) {
      cluster.run();
      if (hasFailed())
        return;
      if (!cluster.isFinished())
        unfinished = &cluster;
    }
    if (!unfinished && order.isDone())
      return;
    if (unfinished && idlePolls_ > kMaxIdlePolls)
      return unfinished->reportDeadlock();
  }
}

void Launch::fail(FaultKind kind, const std::string &thread, unsigned line,
                  const std::string &detail) {
  if (!fault_)
    fault_ = {kind,
              concat(describe(kind), " in kernel '", kernel().name, "', ", thread, ", PTX line ",
                     line, " `", request_.module->quoteLine(line), "`: ", detail)};
}

// SplitMix64, so that a seed means the same order with any standard library.
uint64_t Launch::nextRandom() {
  uint64_t bits = randomState_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

void Launch::shuffle(std::vector<Warp *> &warps) {
  if (options_.seed == 0)
    return;
  for (size_t count = warps.size(); count > 1; --count)
    std::swap(warps[count - 1], warps[nextRandom() % count]);
}

} // namespace nf::sim
