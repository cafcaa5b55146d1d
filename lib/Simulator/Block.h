// Blocks and clusters, and the barriers at which their warps meet.
#pragma once

#include "MemoryBarrier.h"
#include "SharedMemory.h"

#include <deque>

namespace nf::sim {

constexpr unsigned kBarriersPerBlock = 16;

/// One warp's part in a block's barrier.
struct Arrival {
  enum class Kind : uint8_t { Sync, Arrive, Count, All, Any };

  Kind kind = Kind::Sync;
  unsigned barrier = 0;
  /// Zero for the whole block.
  unsigned threads = 0;
  /// Promises that every thread runs this very instruction.
  bool aligned = false;
  /// For the kinds that reduce a predicate.
  LaneMask votes = 0;
  Reg result{};

  bool reduces() const { return kind >= Kind::Count; }
};

class Block {
public:
  Block(Cluster &cluster, unsigned rank);
  Block(const Block &) = delete;
  Block &operator=(const Block &) = delete;

  void start(cuda::Dim3 index);

  Cluster &cluster() const { return cluster_; }
  cuda::Dim3 index() const { return index_; }
  /// The block's place in its cluster.
  unsigned rank() const { return rank_; }
  std::deque<Warp> &warps() { return warps_; }
  const std::deque<Warp> &warps() const { return warps_; }
  SharedMemory &shared() { return shared_; }
  /// By shared address.
  std::map<uint32_t, MemoryBarrier> &memoryBarriers() { return memoryBarriers_; }

  Step arrive(Warp &warp, const Arrival &arrival);
  void noteExit(Warp &warp);
  /// A block's shared memory exists only while it runs, and only the cluster's
  /// barrier tells another block so, unless the owner awaits the visit. False after a fault.
  bool admitVisitor(Warp &visitor, unsigned lane, bool isAwaited);

private:
  struct Barrier {
    std::vector<std::pair<Warp *, Arrival>> arrivals;
    unsigned line = 0;
    VectorClock clock;
  };

  void releaseIfComplete(Barrier &barrier);
  void checkVisitsAreOver(Warp &last);

  Cluster &cluster_;
  unsigned rank_;
  cuda::Dim3 index_;
  SharedMemory shared_;
  std::deque<Warp> warps_;
  unsigned liveWarps_ = 0;
  std::array<Barrier, kBarriersPerBlock> barriers_;
  std::map<uint32_t, MemoryBarrier> memoryBarriers_;
  VectorClock exited_;

  /// The block must wait for this many phases of the cluster's barrier to
  /// outlive its latest visitor, and has waited for this many.
  struct {
    uint32_t phases = 0, thread = 0, line = 0;
  } lastVisit_;
  /// The same count for the latest visit that an mbarrier can also vouch for.
  uint32_t phasesAfterAwaitedVisit_ = 0;
  uint32_t phasesWaited_ = 0;
};

/// Blocks that run at the same time. Without clusters, one block.
class Cluster {
public:
  explicit Cluster(Launch &launch);
  Cluster(const Cluster &) = delete;
  Cluster &operator=(const Cluster &) = delete;

  void start(cuda::Dim3 index);
  /// Runs until the cluster ends, faults, or only spins on memory.
  void run();
  bool isFinished() const { return liveWarps_ == 0; }
  /// Blames a warp that is stuck.
  void reportDeadlock();

  Launch &launch() const { return launch_; }
  cuda::Dim3 index() const { return index_; }
  std::deque<Block> &blocks() { return blocks_; }
  /// "block (1,0,0), thread (33,0,0)".
  std::string describeThread(unsigned threadInCluster) const;

  Step arrive(Warp &warp, bool releases);
  Step wait(Warp &warp);
  void noteExit(Warp &warp);

  /// An entry of the vector clocks that nothing else in this run of the cluster has.
  uint32_t newSignal() { return warps_.size() + signals_++; }

  /// What was published by the strong writes to each address.
  std::map<const std::byte *, VectorClock> &published() { return published_; }

private:
  void releaseIfComplete();
  void finishWait(Warp &warp);

  Launch &launch_;
  cuda::Dim3 index_;
  std::deque<Block> blocks_;
  std::vector<Warp *> warps_;
  unsigned liveWarps_ = 0;

  uint32_t signals_ = 0;
  uint32_t completedPhases_ = 0;
  unsigned arrivals_ = 0;
  VectorClock arriving_, completed_;
  std::vector<Warp *> waiting_;
  std::map<const std::byte *, VectorClock> published_;
};

} // namespace nf::sim
