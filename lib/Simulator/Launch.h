// One run of a kernel over its grid.
#pragma once

#include "Block.h"

namespace nf::sim {

constexpr unsigned kMaxThreadsPerBlock = 1024;
constexpr unsigned kMaxThreadsPerMultiprocessor = 2048;
constexpr unsigned kMaxBlocksPerMultiprocessor = 32;
constexpr unsigned kPortableClusterBlocks = 8, kMaxClusterBlocks = 16;
constexpr unsigned kDefaultSharedBytes = 48 * 1024;
/// The system's share of a multiprocessor's shared memory, for each block.
constexpr unsigned kReservedSharedBytes = 1024;
constexpr cuda::Dim3 kMaxBlock{1024, 1024, 64};
constexpr cuda::Dim3 kMaxGrid{0x7fffffff, 65535, 65535};

inline cuda::Dim3 unflatten(uint64_t index, cuda::Dim3 size) {
  if (index < size.x)
    return {static_cast<unsigned>(index), 0, 0};
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

struct LaunchShape {
  cuda::Dim3 grid, block, cluster;
  bool explicitCluster = false;
  unsigned dynamicSharedBytes = 0;

  unsigned warpsPerBlock() const { return (block.volume() + kWarpSize - 1) / kWarpSize; }
  cuda::Dim3 clusters() const {
    return {grid.x / cluster.x, grid.y / cluster.y, grid.z / cluster.z};
  }
};

/// By threads and shared memory. Registers are not known without ptxas.
unsigned blocksPerMultiprocessor(const Card &card, unsigned threads, uint64_t sharedBytes);

/// All that a launch needs, kept by a graph until it is replayed.
struct LaunchRequest {
  std::shared_ptr<const Module> module;
  const Kernel *kernel = nullptr;
  LaunchShape shape;
  std::vector<std::byte> parameters;
  uint64_t context = 0;
};

class Launch {
public:
  Launch(const LaunchRequest &request, const Options &options, const RangeTable &ranges);

  /// Runs the whole grid, or up to the first fault.
  std::optional<Fault> run();

  const Kernel &kernel() const { return *request_.kernel; }
  const LaunchShape &shape() const { return request_.shape; }
  const Options &options() const { return options_; }
  std::vector<std::byte> &parameters() { return parameters_; }
  GlobalMemory &global() { return global_; }
  LaunchCounts &counts() { return counts_; }
  void noteBankConflicts(unsigned line, unsigned conflicts);

  void fail(FaultKind kind, const std::string &thread, unsigned line, const std::string &detail);
  bool hasFailed() const { return fault_.has_value(); }

  /// Memory has changed, so a spinning thread may now get on.
  void noteProgress() { idlePolls_ = 0; }
  /// Counts an iteration of a loop that polls memory. True if the loop should
  /// give way, because nothing has changed for a while.
  bool noteIdlePoll() { return ++idlePolls_ > 4; }

  // These do nothing unless there is a seed.
  void shuffle(std::vector<Warp *> &warps);
  bool shouldPreempt() { return options_.seed != 0 && nextRandom() % 8 == 0; }

private:
  void runGrid();
  uint64_t nextRandom();

  const LaunchRequest &request_;
  Options options_;
  std::vector<std::byte> parameters_;
  GlobalMemory global_;
  LaunchCounts counts_;
  std::map<unsigned, uint64_t> conflictsByLine_;
  std::optional<Fault> fault_;
  uint64_t idlePolls_ = 0;
  uint64_t randomState_;
};

} // namespace nf::sim
