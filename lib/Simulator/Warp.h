// Thirty-two threads that run together, and part and meet again at branches.
#pragma once

#include "AsyncProducts.h"
#include "GlobalMemory.h"

#include <cmath>
#include <cstring>

namespace nf::sim {

class Block;
class Cluster;
class Launch;

/// Lane l's bit, as a table: loops over it vectorise where shifts would not.
constexpr std::array<LaneMask, kWarpSize> kLaneBits = [] {
  std::array<LaneMask, kWarpSize> bits{};
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    bits[lane] = LaneMask{1} << lane;
  return bits;
}();

/// One register's lanes, seen as values of T.
template <typename T>
class LaneValues {
public:
  using Storage = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

  explicit LaneValues(std::byte *data) : data_(data) {}

  T operator[](unsigned lane) const {
    Storage bits;
    std::memcpy(&bits, data_ + lane * sizeof(bits), sizeof(bits));
    if constexpr (std::is_floating_point_v<T>)
      return std::bit_cast<T>(bits);
    else
      return static_cast<T>(bits);
  }

  void set(unsigned lane, T value) const {
    Storage bits = toStorage(value);
    std::memcpy(data_ + lane * sizeof(bits), &bits, sizeof(bits));
  }

  /// Sets `lanes` from an array of all 32.
  void assign(const Storage *values, LaneMask lanes) const {
    if (lanes == kAllLanes)
      std::memcpy(data_, values, kWarpSize * sizeof(Storage));
    else
      assignSome(values, lanes);
  }

  /// A narrow integer is extended by its sign, and any f32 NaN is the one that
  /// a card's arithmetic gives.
  static Storage toStorage(T value) {
    if constexpr (std::is_same_v<T, bool>)
      return value ? ~Storage{0} : 0;
    else if constexpr (std::is_same_v<T, float>)
      return std::isnan(value) ? 0x7fffffff : std::bit_cast<Storage>(value);
    else if constexpr (std::is_same_v<T, double>)
      return std::bit_cast<Storage>(value);
    else
      return static_cast<Storage>(value); // NOLINT(bugprone-signed-char-misuse)
  }

private:
  [[gnu::noinline]] void assignSome(const Storage *values, LaneMask lanes) const {
    for (unsigned lane : Lanes{lanes})
      std::memcpy(data_ + lane * sizeof(Storage), values + lane, sizeof(Storage));
  }

  std::byte *data_;
};

/// A cp.async that its thread has not yet waited for.
struct PendingCopy {
  uint32_t lane, group, address, bytes;
};

/// One thread's groups of bulk stores, counted from one.
struct BulkGroups {
  uint32_t signal = 0, committed = 0, finished = 0;
  /// The group and the line of the latest store.
  uint32_t latest = 0, line = 0;
};

/// What a warp's memory instructions leave for later ones.
struct WarpMemory {
  /// Each lane's local memory in turn, and whether each byte is written.
  std::vector<std::byte> local;
  std::vector<bool> localWritten;
  std::vector<PendingCopy> copies;
  std::array<uint32_t, kWarpSize> committedGroups{};
  /// The ends of the copies that an mbarrier has taken over.
  VectorClock signalledCopies;
  std::array<BulkGroups, kWarpSize> bulkGroups{};
  /// What the warp's latest fence lets a strong write publish.
  VectorClock fenced;
};

class Warp {
public:
  Warp(Block &block, unsigned indexInBlock);

  /// Begins the kernel, for whichever block this now belongs to.
  void start();
  /// Runs until the warp ends, sleeps, faults or gives way to others.
  void run();

  bool isFinished() const { return liveLanes_ == 0; }
  bool isRunnable() const { return !isFinished() && !asleep_; }
  void sleep() { asleep_ = true; }
  void wake() { asleep_ = false; }
  /// The warp has read memory that it may be waiting for another to change.
  void notePoll(uint64_t address) { polls_.current = polls_.current * 31 + address + 1; }
  /// Whether its latest turn ended in a loop that was only polling.
  bool isSpinning() const { return spinning_; }

  template <typename T>
  LaneValues<T> values(Reg reg) {
    return LaneValues<T>(registers_.data() + static_cast<uint32_t>(reg));
  }
  LaneMask trueLanes(Reg predicate);

  /// The lanes that the block has here, and those that have not exited.
  LaneMask existingLanes() const { return existingLanes_; }
  LaneMask liveLanes() const { return liveLanes_; }

  /// Ends the launch, blaming `lane` at the current instruction.
  Step fault(FaultKind kind, unsigned lane, const std::string &detail);
  /// Waits for `missing` to come to this instruction. If they never do, that is
  /// a fault of `kind`.
  Step gather(FaultKind kind, LaneMask missing);

  Launch &launch() const { return launch_; }
  Cluster &cluster() const { return cluster_; }
  Block &block() const { return block_; }
  WarpClock &clock() { return clock_; }
  WarpMemory &memory() { return memory_; }
  AsyncProducts &products() { return products_; }

  unsigned indexInBlock() const { return indexInBlock_; }
  cuda::Dim3 threadIndex(unsigned lane) const;
  /// Unique in the cluster; a partial warp still takes 32 numbers.
  unsigned threadInCluster(unsigned lane) const { return indexInCluster_ * kWarpSize + lane; }
  unsigned line() const { return current_->line; }

  /// How often the warp has arrived at, and waited for, the cluster's barrier.
  struct ClusterPhases {
    uint32_t arrived = 0, waited = 0;
  };
  ClusterPhases &clusterPhases() { return clusterPhases_; }

private:
  /// Lanes that are at the same place.
  struct Path {
    enum class State : uint8_t { Ready, Gathering, Spinning };

    uint32_t pc, rank;
    LaneMask lanes;
    State state = State::Ready;
  };

  std::optional<Path> takeReadyPath();
  void addPath(Path path);
  /// These return whether the warp keeps its turn.
  bool runPath(Path path);
  bool takeBranch(LaneMask lanes);
  bool repeatsItsPolls();
  void exitLanes(LaneMask lanes);
  void endTurnWithoutReadyPath();

  Launch &launch_;
  Cluster &cluster_;
  Block &block_;
  const Kernel &kernel_;
  unsigned indexInBlock_, indexInCluster_;

  std::vector<std::byte> registers_;
  WarpMemory memory_;
  AsyncProducts products_;
  WarpClock clock_;
  ClusterPhases clusterPhases_;

  std::vector<Path> paths_;
  const Instruction *current_;
  LaneMask existingLanes_, liveLanes_ = 0;
  uint64_t executed_ = 0;
  bool asleep_ = false, spinning_ = false;

  /// Hashes of the addresses polled in this loop iteration and the one before.
  struct {
    uint64_t current = 0, previous = 0, iterations = 0;
  } polls_;

  /// The latest call of gather.
  struct {
    const Instruction *instruction = nullptr;
    FaultKind kind = FaultKind::DivergentBarrier;
    LaneMask missing = 0;
  } gathering_;
};

} // namespace nf::sim
