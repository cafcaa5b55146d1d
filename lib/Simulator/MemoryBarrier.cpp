#include "MemoryBarrier.h"

#include "Launch.h"
#include "MemoryAccess.h"

#include <utility>

namespace nf::sim {

bool MemoryBarrier::expectBytes(int64_t bytes) {
  pendingBytes_ += bytes;
  return endPhaseIfComplete();
}

bool MemoryBarrier::arrive(Warp &warp, unsigned lane, uint32_t count, bool releases) {
  if (releases)
    warp.clock().release(arriving_);
  else
    join(arriving_, warp.memory().fenced);
  noteVisit(warp, lane);
  pending_ -= count;
  return endPhaseIfComplete();
}

bool MemoryBarrier::deliver(Warp &warp, unsigned lane, uint32_t address, uint32_t bytes) {
  owner_->shared().setInFlight(address, bytes);
  deliveries_.push_back({address, bytes, warp.clock().now()});
  warp.clock().release(arriving_);
  noteVisit(warp, lane);
  return expectBytes(-int64_t{bytes});
}

bool MemoryBarrier::completeCopy(Warp &warp, unsigned lane, uint32_t bytes) {
  copy_ = Visit{warp.threadInCluster(lane), warp.line()};
  copyEnd_ = completion();
  return expectBytes(-int64_t{bytes});
}

bool MemoryBarrier::arriveForCopies(const VectorClock &earlier, uint32_t count) {
  join(arriving_, earlier);
  pending_ -= count;
  return endPhaseIfComplete();
}

Completion MemoryBarrier::completion() {
  if (signal_ == 0)
    signal_ = owner_->cluster().newSignal();
  return {signal_, static_cast<uint32_t>(phase_ + 1)};
}

void MemoryBarrier::noteVisit(Warp &warp, unsigned lane) {
  if (&warp.block() != owner_)
    visit_ = Visit{warp.threadInCluster(lane), warp.line()};
}

bool MemoryBarrier::endPhaseIfComplete() {
  if (pending_ < 0 || std::abs(pendingBytes_) > kMaxCount)
    return false;
  if (pending_ != 0 || pendingBytes_ != 0)
    return true;
  if (signal_ != 0)
    include(arriving_, completion());
  ++phase_;
  pending_ = expected_;
  ended_ = arriving_;
  if (visit_)
    endedVisit_ = std::exchange(visit_, std::nullopt);
  for (const Delivery &delivery : std::exchange(deliveries_, {}))
    owner_->shared().setLanded(delivery.address, delivery.bytes, {.time = delivery.time});
  for (Warp *warp : std::exchange(sleeping_, {}))
    warp->wake();
  failed_.clear();
  owner_->cluster().launch().noteProgress();
  return true;
}

bool MemoryBarrier::test(Warp &warp, bool parity, bool acquires) {
  if ((phase_ % 2 == 1) == parity)
    return false;
  if (acquires)
    warp.clock().acquire(ended_);
  endedVisit_.reset();
  return true;
}

void MemoryBarrier::suspend(Warp &warp) {
  if (std::ranges::find(failed_, &warp) == failed_.end())
    return failed_.push_back(&warp);
  sleeping_.push_back(&warp);
  warp.sleep();
}

MemoryBarrier *barrierAt(Warp &warp, unsigned lane, uint32_t address) {
  auto &barriers = warp.cluster().blocks()[rankOfOwner(warp, address)].memoryBarriers();
  if (auto found = barriers.find(offsetInBlock(address)); found != barriers.end())
    return &found->second;
  warp.fault(FaultKind::UnwrittenRead, lane, "no mbarrier is initialised here");
  return nullptr;
}

MemoryBarrier *findBarrier(Warp &warp, unsigned lane, uint32_t address) {
  Request request{.lanes = kLaneBits[lane], .bytes = MemoryBarrier::kBytes, .isAwaited = true};
  request.addresses[lane] = address;
  LanePointers pointers;
  return resolve(warp, Space::SharedCluster, request, pointers) ? barrierAt(warp, lane, address)
                                                                : nullptr;
}

} // namespace nf::sim
