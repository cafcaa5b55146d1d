#include "Warp.h"

#include "Launch.h"
#include "Message.h"

#include <utility>

namespace nf::sim {

Warp::Warp(Block &block, unsigned indexInBlock)
    : launch_(block.cluster().launch()), cluster_(block.cluster()), block_(block),
      kernel_(launch_.kernel()), indexInBlock_(indexInBlock),
      indexInCluster_(block.rank() * launch_.shape().warpsPerBlock() + indexInBlock),
      // All ones is a NaN, so a register that is never set shows in results.
      registers_(kernel_.registerBytes, std::byte{0xff}), current_(kernel_.code.data()),
      existingLanes_(lowBits(launch_.shape().block.volume() - uint64_t{indexInBlock} * kWarpSize)) {
  memory_.local.resize(kernel_.localBytes * kWarpSize);
  for (const auto &[reg, wide, bits] : kernel_.constants) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      if (wide)
        values<uint64_t>(reg).set(lane, bits);
      else
        values<uint32_t>(reg).set(lane, bits);
    }
  }
}

void Warp::start() {
  for (const auto &[reg, value, axis] : kernel_.specials)
    for (unsigned lane : Lanes{existingLanes_})
      values<uint32_t>(reg).set(lane, value(*this, lane, axis));
  memory_.localWritten.assign(memory_.local.size(), false);
  memory_.copies.clear();
  memory_.committedGroups = {};
  memory_.signalledCopies.clear();
  memory_.bulkGroups = {};
  memory_.fenced.clear();
  products_.reset(kernel_);
  clock_.reset(indexInCluster_, launch_.shape().warpsPerBlock() * launch_.shape().cluster.volume());
  clusterPhases_ = {};
  liveLanes_ = existingLanes_;
  paths_ = {{0, 0, liveLanes_}};
  executed_ = 0;
  asleep_ = spinning_ = false;
  polls_ = {};
}

cuda::Dim3 Warp::threadIndex(unsigned lane) const {
  return unflatten(indexInBlock_ * kWarpSize + lane, launch_.shape().block);
}

LaneMask Warp::trueLanes(Reg predicate) {
  LaneValues<uint32_t> lanes = values<uint32_t>(predicate);
  LaneMask mask = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    mask |= lanes[lane] & kLaneBits[lane];
  return mask;
}

Step Warp::fault(FaultKind kind, unsigned lane, const std::string &detail) {
  launch_.fail(kind, cluster_.describeThread(threadInCluster(lane)), line(), detail);
  return Step::Fault;
}

Step Warp::gather(FaultKind kind, LaneMask missing) {
  gathering_ = {current_, kind, missing};
  return Step::Gather;
}

void Warp::run() {
  spinning_ = false;
  while (std::optional<Path> path = takeReadyPath())
    if (!runPath(*path))
      return;
  endTurnWithoutReadyPath();
}

void Warp::endTurnWithoutReadyPath() {
  for (Path &path : paths_) {
    if (path.state == Path::State::Spinning) {
      path.state = Path::State::Ready;
      spinning_ = true;
    }
  }
  if (spinning_ || paths_.empty())
    return;
  current_ = gathering_.instruction;
  for (const Path &path : paths_)
    if (&kernel_.code[path.pc] == current_)
      fault(
          gathering_.kind, firstLane(path.lanes),
          concat("lanes ", Hex{gathering_.missing}, " of the warp never come to this instruction"));
}

std::optional<Warp::Path> Warp::takeReadyPath() {
  auto best = paths_.end();
  for (auto path = paths_.begin(); path != paths_.end(); ++path)
    if (path->state == Path::State::Ready &&
        (best == paths_.end() || std::pair(path->rank, path->pc) < std::pair(best->rank, best->pc)))
      best = path;
  if (best == paths_.end())
    return std::nullopt;
  Path taken = *best;
  paths_.erase(best);
  return taken;
}

void Warp::addPath(Path path) {
  if (path.lanes == 0)
    return;
  for (Path &other : paths_) {
    if (other.pc == path.pc && other.rank == path.rank) {
      other.lanes |= path.lanes;
      other.state = path.state == Path::State::Spinning ? path.state : Path::State::Ready;
      return;
    }
  }
  paths_.push_back(path);
}

bool Warp::runPath(Path path) {
  const Instruction *instruction = &kernel_.code[path.pc];
  uint64_t executed = 0;
  LaneMask lanes = 0;
  Step step = Step::Next;
  for (;; ++instruction) {
    executed += instruction->counted ? 1 : 0;
    lanes = path.lanes;
    if (instruction->guarded) {
      LaneMask guard = trueLanes(instruction->guard);
      lanes &= instruction->guardNegated ? ~guard : guard;
      if (lanes == 0)
        continue;
    }
    current_ = instruction;
    step = instruction->run(*this, *instruction, lanes);
    if (step != Step::Next)
      break;
  }
  if (step == Step::Gather && instruction->counted)
    --executed;
  executed_ += executed;
  launch_.counts().instructions += executed;

  auto pc = static_cast<uint32_t>(instruction - kernel_.code.data());
  addPath({pc + 1, instruction->rank, path.lanes & ~lanes});
  switch (step) {
  case Step::Branch:
    return takeBranch(lanes);
  case Step::Exit:
    exitLanes(lanes);
    return !launch_.hasFailed();
  case Step::Gather:
    addPath({pc, instruction->rank, lanes, Path::State::Gathering});
    return true;
  case Step::Pause:
    addPath({pc + 1, instruction->rank, lanes});
    return false;
  default:
    return false;
  }
}

bool Warp::takeBranch(LaneMask lanes) {
  Path path{current_->target, current_->targetRank, lanes};
  if (current_->closesLoop) {
    if (executed_ > launch_.options().instructionsPerWarp) {
      fault(FaultKind::Deadlock, firstLane(lanes),
            concat("this loop has not ended after ", launch_.options().instructionsPerWarp,
                   " instructions"));
      return false;
    }
    if (repeatsItsPolls() && launch_.noteIdlePoll())
      path.state = Path::State::Spinning;
  }
  addPath(path);
  return !launch_.shouldPreempt();
}

bool Warp::repeatsItsPolls() {
  uint64_t polled = std::exchange(polls_.current, 0);
  if (polled == 0)
    return false;
  // A loop over different addresses may itself be inside a loop that waits.
  return std::exchange(polls_.previous, polled) == polled || ++polls_.iterations % 256 == 0;
}

void Warp::exitLanes(LaneMask lanes) {
  for (unsigned lane : Lanes{lanes})
    if (const BulkGroups &groups = memory_.bulkGroups[lane]; groups.finished < groups.latest)
      fault(FaultKind::SharedRace, lane,
            concat("the thread exits with no wait for its bulk store at PTX line ", groups.line));
  liveLanes_ &= ~lanes;
  // Those that waited for these lanes need wait no longer.
  for (Path &path : paths_)
    if (path.state == Path::State::Gathering)
      path.state = Path::State::Ready;
  if (isFinished())
    block_.noteExit(*this);
}

} // namespace nf::sim
