// A block's shared memory, with a shadow that finds races and unwritten reads.
#pragma once

#include "Clock.h"
#include "GlobalMemory.h"

namespace nf::sim {

class SharedMemory {
public:
  SharedMemory(const Kernel &kernel, uint64_t dynamicBytes);

  /// Forgets every access, for a new block.
  void reset();

  /// Checks and records one lane's access, and gives its bytes; or null after a
  /// fault. `stored` is what a plain store is about to write: threads may write
  /// the same value to one place without order.
  std::byte *access(Warp &warp, unsigned lane, uint32_t address, const Request &request,
                    const std::byte *stored);
  /// The same for `wgmma` and bulk copies, whose access lasts until `completion`.
  std::byte *accessAsync(Warp &warp, unsigned lane, uint32_t address, uint32_t bytes, Use use,
                         Completion completion);

  /// From an asynchronous write until its wait, any access to these bytes is a race.
  void setInFlight(uint32_t address, uint32_t bytes);
  /// With no signal, the time is the writing warp's.
  void setLanded(uint32_t address, uint32_t bytes, Completion completion);

private:
  struct Touch {
    /// Zero if there was none.
    uint32_t time = 0;
    uint32_t line : 29 = 0;
    uint32_t strong : 1 = false, inFlight : 1 = false, byAsyncProxy : 1 = false;
    uint32_t thread : 14 = 0;
    /// Whose time it is, unless the thread's.
    uint32_t signal : 18 = 0;

    bool isBefore(const WarpClock &clock, unsigned lane) const {
      return time == 0 ||
             (signal != 0 ? clock.follows({signal, time}) : clock.follows(lane, thread, time));
    }
  };
  /// Two readers are enough to convict any writer between barriers.
  struct Cell {
    Touch write, reads[2];
    /// Atomics are not ordered among themselves, so each must follow this on its own.
    Touch plainWrite;
  };

  /// Static and dynamic memory are far apart in addresses, but not here.
  uint32_t offsetOf(uint32_t address) const;
  bool isInBounds(uint32_t address, uint32_t bytes) const;
  std::byte *reportOutOfBounds(Warp &warp, unsigned lane, uint32_t address,
                               const Request &request) const;
  std::byte *reportRace(Warp &warp, unsigned lane, uint32_t address, const Request &request,
                        const Touch &other, std::string_view what) const;
  std::string describePlace(uint32_t address) const;

  const Kernel &kernel_;
  Extent dynamic_;
  uint32_t dynamicOffset_;
  /// A cell stands for this power of two of bytes.
  unsigned cellShift_;
  std::vector<std::byte> data_;
  std::vector<Cell> cells_;
};

/// The passes over the banks that these lanes of a request need beyond the fewest possible.
unsigned countBankConflicts(const Request &request, LaneMask lanes);

} // namespace nf::sim
