// Runs PTX text on the host behind the CUDA driver interface, faults on what a
// card would punish silently, and counts memory traffic.
#pragma once

#include "normfuse/Runtime/CUDA/Driver.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace nf::sim {

/// The simulated machine. The defaults are an H100's.
struct Card {
  int major = 9, minor = 0;
  int multiprocessors = 132;
  /// The most that a block can opt in to; 48 KiB is available without.
  int sharedBytesPerBlock = 227 * 1024;
  /// As cuDriverGetVersion gives it. It limits the PTX version that loads.
  int driverVersion = 13000;
  int devices = 1;

  static Card sm80(int multiprocessors = 108) { return {8, 0, multiprocessors, 163 * 1024}; }
  static Card sm90(int multiprocessors = 132) { return {9, 0, multiprocessors}; }
};

struct Options {
  Card card;
  /// Zero runs blocks and warps in order; any other value seeds a random order.
  uint64_t seed = 0;
  /// A warp that runs more instructions than this is taken to loop for ever.
  uint64_t instructionsPerWarp = uint64_t{1} << 30;
};

/// What kernels may do with a range of host memory.
enum class Access : uint8_t {
  ReadOnly,
  ReadWrite,
  /// Writable; reading a byte before it is written is a fault.
  Unwritten,
};

enum class FaultKind : uint8_t {
  OutOfBounds,
  Misaligned,
  ReadOnlyWrite,
  UnwrittenRead,
  SharedRace,
  DivergentBarrier,
  DivergentShuffle,
  Deadlock,
  Trap,
  LaunchLimit,
  InvalidPtx,
  /// A driver call that is wrong in itself, such as one with a stale handle.
  InvalidCall,
  /// A use of a register that an unfinished `wgmma` has.
  RegisterRace,
  /// No `wgmma.fence` or `fence.proxy.async` where one is needed.
  MissingFence,
  /// A matrix descriptor, tensor map or coordinate that the instruction cannot take.
  InvalidOperand,
  /// One that Simulator::inject asked for.
  Injected,
};

struct Fault {
  FaultKind kind;
  /// In a running kernel, this names the kernel, block, thread and PTX line.
  std::string message;
};

/// A misbehaviour of the card, to test what a program does about it.
struct Injection {
  enum class Kind : uint8_t {
    /// The launch succeeds, but one bit of each byte that it wrote is flipped. In a float of any
    /// width, that includes the highest bit of the exponent.
    Corrupt,
    /// The launch fails, and nothing of it runs.
    Refuse,
    /// The launch fails, and so does all later work.
    LoseContext,
  };
  Kind kind = Kind::Corrupt;
  /// Counted from now, over all threads; 1 is the next. A graph's launches count when they run.
  uint64_t launch = 1;
  /// If not empty, only ranges of this name are corrupted. The device `sim` names them as in
  /// `total`, `result.y` and `grad.x`.
  std::string range;
};

/// Global traffic, summed over requests. A request is one instruction of one
/// warp; lanes that touch the same byte or 32-byte sector count it once.
struct Traffic {
  uint64_t bytesRead = 0, bytesWritten = 0;
  uint64_t sectorsRead = 0, sectorsWritten = 0;

  uint64_t bytes() const { return bytesRead + bytesWritten; }
  uint64_t sectorBytes() const { return 32 * (sectorsRead + sectorsWritten); }
  Traffic &operator+=(const Traffic &other) {
    bytesRead += other.bytesRead;
    bytesWritten += other.bytesWritten;
    sectorsRead += other.sectorsRead;
    sectorsWritten += other.sectorsWritten;
    return *this;
  }
  bool operator==(const Traffic &) const = default;
};

struct RangeTraffic {
  std::string name;
  const void *data = nullptr;
  Traffic traffic;
};

struct LineConflicts {
  unsigned line = 0;
  std::string text; ///< The line of PTX.
  uint64_t bankConflicts = 0;
};

/// What one launch did. These are counts, never times.
struct LaunchCounts {
  std::string kernel;
  cuda::Dim3 grid, block, cluster;
  /// Static and dynamic, for one block.
  unsigned sharedBytes = 0;
  Traffic global;
  /// `global`, split among the ranges and allocations that were touched.
  std::vector<RangeTraffic> ranges;
  uint64_t sharedRequests = 0;
  /// Passes over shared memory beyond the fewest that the requests need.
  uint64_t bankConflicts = 0;
  /// Counted once for a warp, whatever its number of active lanes.
  uint64_t instructions = 0;
  /// Two for each multiply-add of `mma` and `wgmma`.
  uint64_t tensorFlops = 0;
  /// `bankConflicts`, split among the lines that have any, in order.
  std::vector<LineConflicts> conflictsByLine;

  /// Those of the lines that contain `text`, such as "ldmatrix".
  uint64_t bankConflictsOf(std::string_view text) const;
};

class Machine;

/// One simulated machine. Any number may exist, and each may be used from
/// several host threads at once.
///
/// Device pointers are host addresses. A launch runs on the calling thread and
/// returns its own fault, which unlike a card's does not spoil the context.
class Simulator {
public:
  using RangeId = uint64_t;

  explicit Simulator(const Options &options = {});
  Simulator(const Simulator &) = delete;
  Simulator &operator=(const Simulator &) = delete;
  ~Simulator();

  /// The driver table, valid for as long as this object lives.
  const cuda::Driver &driver() const { return driver_; }
  const Card &card() const;
  /// Replaces Options::seed for later launches.
  void setSeed(uint64_t seed);

  /// Makes host memory visible to kernels on every device, in place. Ranges may
  /// overlap: an access is allowed if any one range allows the whole of it.
  /// `name` appears in faults and counts.
  RangeId registerRange(const void *data, size_t bytes, Access access, std::string name);
  void unregisterRange(RangeId id);
  /// How much of an Access::Unwritten range has still not been written.
  size_t unwrittenBytes(RangeId id) const;

  /// Why the calling thread's latest failed driver call failed.
  /// Driver::describe includes its message.
  std::optional<Fault> lastFault() const;

  /// It happens once. Any number may be waiting, one for each launch.
  void inject(Injection injection);
  /// Drops those that are waiting, and brings back a lost context.
  void clearInjections();
  /// The launches that have run, or failed by an injection.
  uint64_t launches() const;

  /// Keeps the counts of the calling thread's launches until endCounting.
  void beginCounting();
  std::vector<LaunchCounts> endCounting();

private:
  std::unique_ptr<Machine> machine_;
  cuda::Driver driver_;
};

} // namespace nf::sim
