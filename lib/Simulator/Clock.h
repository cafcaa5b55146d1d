// Which accesses to shared memory are ordered before which.
#pragma once

#include "Types.h"

#include <algorithm>
#include <array>
#include <vector>

namespace nf::sim {

/// The time before which accesses are known to have happened, and that before which a
/// `fence.proxy.async` has also shown them to `wgmma` and bulk copies.
struct KnownTimes {
  uint32_t seen = 0, fenced = 0;
};

/// An entry for each warp of a cluster, and then for each signal.
using VectorClock = std::vector<KnownTimes>;

/// The end of an asynchronous access. A signal has a time of its own: the phases of an mbarrier, or
/// the groups that a thread or a warpgroup commits. Only a wait learns that time.
struct Completion {
  uint32_t signal = 0, time = 0;
};

inline bool includes(const VectorClock &clock, Completion completion) {
  return completion.signal < clock.size() && completion.time < clock[completion.signal].seen;
}

inline void include(VectorClock &clock, Completion completion) {
  clock.resize(std::max<size_t>(clock.size(), completion.signal + 1));
  clock[completion.signal].seen = std::max(clock[completion.signal].seen, completion.time + 1);
}

inline void join(VectorClock &into, const VectorClock &other) {
  into.resize(std::max(into.size(), other.size()));
  for (size_t i = 0; i < other.size(); ++i)
    into[i] = {std::max(into[i].seen, other[i].seen), std::max(into[i].fenced, other[i].fenced)};
}

/// One warp's time, which advances whenever it synchronises, and what it knows
/// of the others'. Lanes of a warp are not ordered until they synchronise.
class WarpClock {
public:
  void reset(unsigned warp, unsigned warps) {
    warp_ = warp;
    now_ = 1;
    known_.assign(warps, {});
    knownOfLanes_.clear();
  }

  uint32_t now() const { return now_; }

  /// Whether what `thread` of the cluster did at `time` is ordered before what
  /// `lane` does now.
  bool follows(unsigned lane, unsigned thread, uint32_t time) const {
    unsigned warp = thread / kWarpSize, other = thread % kWarpSize;
    if (time < known_[warp].seen)
      return true;
    return warp == warp_ &&
           (other == lane || (!knownOfLanes_.empty() && time < knownOfLanes_[lane][other]));
  }

  bool follows(Completion completion) const { return includes(known_, completion); }
  void observe(Completion completion) { include(known_, completion); }

  /// `source` is a warp or a signal that this warp follows.
  bool isFenced(uint32_t source, uint32_t time) const { return time < known_[source].fenced; }
  void fenceProxy() {
    for (KnownTimes &known : known_)
      known.fenced = known.seen;
    known_[warp_].fenced = ++now_;
  }

  void synchronizeWarp() { known_[warp_].seen = ++now_; }

  void synchronizeLanes(LaneMask lanes) {
    knownOfLanes_.resize(kWarpSize);
    std::array<uint32_t, kWarpSize> joined{};
    for (unsigned lane : Lanes{lanes})
      for (unsigned other = 0; other < kWarpSize; ++other)
        joined[other] = std::max(joined[other], knownOfLanes_[lane][other]);
    ++now_;
    for (unsigned lane : Lanes{lanes})
      joined[lane] = now_;
    for (unsigned lane : Lanes{lanes})
      knownOfLanes_[lane] = joined;
  }

  /// Publishes all that the warp has done or seen.
  void release(VectorClock &into) {
    join(into, known_);
    into[warp_].seen = ++now_;
  }
  void acquire(const VectorClock &from) { join(known_, from); }

private:
  unsigned warp_ = 0;
  uint32_t now_ = 1;
  VectorClock known_;
  /// Empty until only a part of the warp synchronises.
  std::vector<std::array<uint32_t, kWarpSize>> knownOfLanes_;
};

} // namespace nf::sim
