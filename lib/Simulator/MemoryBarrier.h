// The state of an `mbarrier`: a phase ends when its arrivals and its bytes have all come.
#pragma once

#include "Warp.h"

namespace nf::sim {

class MemoryBarrier {
public:
  static constexpr uint32_t kBytes = 8;
  /// The most arrivals, and the most bytes, that a phase can lack.
  static constexpr int64_t kMaxCount = (1 << 20) - 1;

  /// Who came from another block, and where in the PTX.
  struct Visit {
    uint32_t thread = 0, line = 0;
  };

  MemoryBarrier(Block &owner, uint32_t arrivals)
      : owner_(&owner), expected_(arrivals), pending_(arrivals) {}

  uint64_t phase() const { return phase_; }

  // These are false if a count leaves its range.
  bool expectBytes(int64_t bytes);
  bool arrive(Warp &warp, unsigned lane, uint32_t count, bool releases);
  /// Counts an asynchronous write to the owner's memory, which lands when the phase ends.
  bool deliver(Warp &warp, unsigned lane, uint32_t address, uint32_t bytes);
  /// Counts the bytes of a bulk copy, which publishes nothing else.
  bool completeCopy(Warp &warp, unsigned lane, uint32_t bytes);
  /// Arrives for a thread's `cp.async` copies, of which `earlier` have other barriers.
  bool arriveForCopies(const VectorClock &earlier, uint32_t count);

  /// The end of the current phase.
  Completion completion();

  /// Whether the latest phase of this parity has ended. If so, `warp` follows what it published.
  bool test(Warp &warp, bool parity, bool acquires);
  /// Notes a failed wait. A warp may look once and go on; the second time in a phase, it sleeps.
  void suspend(Warp &warp);

  /// A visit that the owner has not waited for, and so must not exit before.
  std::optional<Visit> unseenVisit() const { return visit_ ? visit_ : endedVisit_; }
  /// The latest bulk copy, unless `clock` has seen its end.
  std::optional<Visit> copyUnknownTo(const VectorClock &clock) const {
    return includes(clock, copyEnd_) ? std::nullopt : copy_;
  }

private:
  struct Delivery {
    uint32_t address, bytes, time;
  };

  void noteVisit(Warp &warp, unsigned lane);
  bool endPhaseIfComplete();

  Block *owner_;
  int64_t expected_, pending_, pendingBytes_ = 0;
  uint64_t phase_ = 0;
  VectorClock arriving_, ended_;
  std::vector<Delivery> deliveries_;
  std::vector<Warp *> failed_, sleeping_;
  std::optional<Visit> visit_, endedVisit_, copy_;
  uint32_t signal_ = 0;
  Completion copyEnd_;
};

/// The barrier at an address in the cluster's shared memory, or null after a fault.
MemoryBarrier *findBarrier(Warp &warp, unsigned lane, uint32_t address);
/// The same for an address that has been resolved.
MemoryBarrier *barrierAt(Warp &warp, unsigned lane, uint32_t address);

} // namespace nf::sim
