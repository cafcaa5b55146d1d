#include "Block.h"

#include "Launch.h"
#include "Message.h"

namespace nf::sim {

Block::Block(Cluster &cluster, unsigned rank)
    : cluster_(cluster), rank_(rank),
      shared_(cluster.launch().kernel(), cluster.launch().shape().dynamicSharedBytes) {
  for (unsigned i = 0; i < cluster.launch().shape().warpsPerBlock(); ++i)
    warps_.emplace_back(*this, i);
}

void Block::start(cuda::Dim3 index) {
  index_ = index;
  shared_.reset();
  for (Barrier &barrier : barriers_) {
    barrier.arrivals.clear();
    barrier.clock.clear();
  }
  memoryBarriers_.clear();
  exited_.clear();
  lastVisit_ = {};
  phasesWaited_ = phasesAfterAwaitedVisit_ = 0;
  liveWarps_ = warps_.size();
  for (Warp &warp : warps_)
    warp.start();
}

Step Block::arrive(Warp &warp, const Arrival &arrival) {
  Barrier &barrier = barriers_[arrival.barrier];
  auto fault = [&](std::string_view what) {
    return warp.fault(
        FaultKind::DivergentBarrier, firstLane(warp.liveLanes()),
        concat("barrier ", arrival.barrier, " is in use at PTX line ", barrier.line, what));
  };
  for (const auto &[other, earlier] : barrier.arrivals) {
    if (other == &warp)
      return fault(", where this warp has already arrived");
    if (earlier.threads != arrival.threads)
      return fault(" with another thread count");
    if (earlier.reduces() != arrival.reduces())
      return fault(", and only one of the two reduces");
    if (arrival.threads == 0 && (arrival.aligned || earlier.aligned) && barrier.line != warp.line())
      return fault("; the whole block must run the same aligned barrier");
  }

  barrier.line = warp.line();
  barrier.arrivals.emplace_back(&warp, arrival);
  warp.clock().release(barrier.clock);
  if (arrival.kind != Arrival::Kind::Arrive)
    warp.sleep();
  releaseIfComplete(barrier);
  return Step::Pause;
}

void Block::releaseIfComplete(Barrier &barrier) {
  if (barrier.arrivals.empty())
    return;
  unsigned threads = barrier.arrivals.front().second.threads;
  if (barrier.arrivals.size() < (threads != 0 ? threads / kWarpSize : liveWarps_))
    return;

  if (threads == 0)
    join(barrier.clock, exited_);
  uint32_t votes = 0, voters = 0;
  for (const auto &[warp, arrival] : barrier.arrivals) {
    votes += std::popcount(arrival.votes);
    voters += std::popcount(warp->liveLanes());
  }
  for (const auto &[warp, arrival] : barrier.arrivals) {
    if (arrival.kind == Arrival::Kind::Arrive)
      continue;
    warp->clock().acquire(barrier.clock);
    warp->wake();
    for (unsigned lane : Lanes{arrival.reduces() ? warp->liveLanes() : 0}) {
      if (arrival.kind == Arrival::Kind::Count)
        warp->values<uint32_t>(arrival.result).set(lane, votes);
      else
        warp->values<bool>(arrival.result)
            .set(lane, arrival.kind == Arrival::Kind::All ? votes == voters : votes != 0);
    }
  }
  barrier.arrivals.clear();
  barrier.clock.clear();
}

void Block::noteExit(Warp &warp) {
  --liveWarps_;
  // An exit releases a barrier of the whole block, as an arrival would.
  warp.clock().release(exited_);
  for (Barrier &barrier : barriers_)
    releaseIfComplete(barrier);
  phasesWaited_ = std::max(phasesWaited_, warp.clusterPhases().waited);
  if (liveWarps_ == 0)
    checkVisitsAreOver(warp);
  cluster_.noteExit(warp);
}

void Block::checkVisitsAreOver(Warp &last) {
  auto fault = [&](std::string_view lacking, uint32_t thread, uint32_t line) {
    last.fault(FaultKind::SharedRace, 0,
               concat("the block exits with no ", lacking,
                      " after the access to its shared memory by ", cluster_.describeThread(thread),
                      " at PTX line ", line));
  };
  if (phasesWaited_ < lastVisit_.phases)
    fault("cluster barrier", lastVisit_.thread, lastVisit_.line);
  for (const auto &[address, barrier] : memoryBarriers_)
    if (std::optional<MemoryBarrier::Visit> copy = barrier.copyUnknownTo(exited_))
      fault("wait on its mbarrier", copy->thread, copy->line);
  if (phasesWaited_ >= phasesAfterAwaitedVisit_)
    return;
  for (const auto &[address, barrier] : memoryBarriers_)
    if (std::optional<MemoryBarrier::Visit> visit = barrier.unseenVisit())
      fault("wait on its mbarrier", visit->thread, visit->line);
}

bool Block::admitVisitor(Warp &visitor, unsigned lane, bool isAwaited) {
  const Warp::ClusterPhases &phases = visitor.clusterPhases();
  if (phases.waited == 0 || liveWarps_ == 0) {
    visitor.fault(FaultKind::SharedRace, lane,
                  concat("an access to the shared memory of block ", index_,
                         phases.waited == 0 ? ", which may not have started: wait for the "
                                              "cluster's barrier first"
                                            : ", which has exited"));
    return false;
  }
  if (isAwaited)
    phasesAfterAwaitedVisit_ = std::max(phasesAfterAwaitedVisit_, phases.arrived + 1);
  else if (phases.arrived + 1 > lastVisit_.phases)
    lastVisit_ = {phases.arrived + 1, visitor.threadInCluster(lane), visitor.line()};
  return true;
}

Cluster::Cluster(Launch &launch) : launch_(launch) {
  for (unsigned rank = 0; rank < launch.shape().cluster.volume(); ++rank)
    for (Warp &warp : blocks_.emplace_back(*this, rank).warps())
      warps_.push_back(&warp);
}

void Cluster::start(cuda::Dim3 index) {
  index_ = index;
  liveWarps_ = warps_.size();
  signals_ = completedPhases_ = arrivals_ = 0;
  arriving_.clear();
  completed_.clear();
  published_.clear();
  cuda::Dim3 size = launch_.shape().cluster;
  for (Block &block : blocks_) {
    cuda::Dim3 within = unflatten(block.rank(), size);
    block.start(
        {index.x * size.x + within.x, index.y * size.y + within.y, index.z * size.z + within.z});
  }
}

void Cluster::run() {
  while (!isFinished()) {
    launch_.shuffle(warps_);
    bool advanced = false, spinning = false;
    for (Warp *warp : warps_) {
      if (!warp->isRunnable())
        continue;
      warp->run();
      if (launch_.hasFailed())
        return;
      (warp->isSpinning() ? spinning : advanced) = true;
    }
    if (spinning)
      return;
    if (!advanced)
      return reportDeadlock();
  }
}

void Cluster::reportDeadlock() {
  auto spinning = std::ranges::find_if(warps_, &Warp::isRunnable);
  bool spins = spinning != warps_.end();
  Warp &warp = **(spins ? spinning : std::ranges::find_if_not(warps_, &Warp::isFinished));
  warp.fault(FaultKind::Deadlock, firstLane(warp.liveLanes()),
             spins ? "it waits for a write that no thread on the card will make"
                   : "every warp is waiting, and this barrier lacks arrivals");
}

std::string Cluster::describeThread(unsigned threadInCluster) const {
  unsigned warp = threadInCluster / kWarpSize;
  unsigned warpsPerBlock = launch_.shape().warpsPerBlock();
  const Block &block = blocks_[warp / warpsPerBlock];
  return concat("block ", block.index(), ", thread ",
                block.warps()[warp % warpsPerBlock].threadIndex(threadInCluster % kWarpSize));
}

Step Cluster::arrive(Warp &warp, bool releases) {
  Warp::ClusterPhases &phases = warp.clusterPhases();
  if (phases.arrived != phases.waited)
    return warp.fault(FaultKind::DivergentBarrier, firstLane(warp.liveLanes()),
                      "a second arrival at the cluster's barrier with no wait between");
  ++phases.arrived;
  ++arrivals_;
  if (releases)
    warp.clock().release(arriving_);
  else
    join(arriving_, warp.memory().fenced);
  releaseIfComplete();
  return Step::Next;
}

Step Cluster::wait(Warp &warp) {
  if (warp.clusterPhases().waited < completedPhases_) {
    finishWait(warp);
    return Step::Next;
  }
  waiting_.push_back(&warp);
  warp.sleep();
  return Step::Pause;
}

void Cluster::finishWait(Warp &warp) {
  ++warp.clusterPhases().waited;
  warp.clock().acquire(completed_);
  warp.wake();
}

void Cluster::releaseIfComplete() {
  if (arrivals_ == 0 || arrivals_ < liveWarps_)
    return;
  ++completedPhases_;
  arrivals_ = 0;
  completed_ = arriving_;
  for (Warp *warp : waiting_)
    finishWait(*warp);
  waiting_.clear();
}

void Cluster::noteExit(Warp &warp) {
  --liveWarps_;
  if (warp.clusterPhases().arrived > completedPhases_)
    --arrivals_;
  releaseIfComplete();
}

} // namespace nf::sim
