#include "MemoryAccess.h"

#include "Launch.h"
#include "Message.h"

namespace nf::sim {
namespace {

bool checkAlignment(Warp &warp, const Request &request) {
  uint64_t combined = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    combined |= (request.lanes & kLaneBits[lane]) != 0 ? request.addresses[lane] : 0;
  if ((combined & (request.bytes - 1)) == 0)
    return true;
  for (unsigned lane : Lanes{request.lanes})
    if (request.addresses[lane] % request.bytes != 0)
      warp.fault(FaultKind::Misaligned, lane,
                 concat(request.describe(), " at ", Hex{request.addresses[lane]}));
  return false;
}

bool resolveGlobal(Warp &warp, const Request &request, LanePointers &pointers, bool counted) {
  for (unsigned lane : Lanes{request.lanes})
    pointers[lane] = hostPointer(request.addresses[lane]);
  return warp.launch().global().access(warp, request, counted);
}

bool resolveParameter(Warp &warp, const Request &request, LanePointers &pointers) {
  std::vector<std::byte> &parameters = warp.launch().parameters();
  for (unsigned lane : Lanes{request.lanes}) {
    auto address = static_cast<uint32_t>(request.addresses[lane]);
    if (request.writes() || !Extent{0, parameters.size()}.contains(address, request.bytes)) {
      warp.fault(request.writes() ? FaultKind::ReadOnlyWrite : FaultKind::OutOfBounds, lane,
                 concat(request.describe(), " at offset ", address,
                        " of the parameters, which have ", parameters.size(), " bytes"));
      return false;
    }
    pointers[lane] = &parameters[address];
  }
  return true;
}

bool resolveLocal(Warp &warp, const Request &request, LanePointers &pointers) {
  WarpMemory &memory = warp.memory();
  uint64_t size = warp.launch().kernel().localBytes;
  for (unsigned lane : Lanes{request.lanes}) {
    auto address = static_cast<uint32_t>(request.addresses[lane]);
    auto fault = [&](FaultKind kind) {
      warp.fault(kind, lane,
                 concat(request.describe(), " at offset ", address, " of local memory, which has ",
                        size, " bytes"));
      return false;
    };
    if (!Extent{0, size}.contains(address, request.bytes))
      return fault(FaultKind::OutOfBounds);
    uint64_t offset = lane * size + address;
    for (uint64_t byte = offset; byte < offset + request.bytes; ++byte) {
      if (request.reads() && !memory.localWritten[byte])
        return fault(FaultKind::UnwrittenRead);
      memory.localWritten[byte] = true;
    }
    pointers[lane] = &memory.local[offset];
  }
  return true;
}

bool resolveShared(Warp &warp, Space space, const Request &request, LanePointers &pointers,
                   const LaneBytes *stored) {
  std::deque<Block> &blocks = warp.cluster().blocks();
  std::array<LaneMask, kMaxClusterBlocks> lanesByOwner{};
  for (unsigned lane : Lanes{request.lanes}) {
    auto address = static_cast<uint32_t>(request.addresses[lane]);
    Block *owner = &warp.block();
    if (uint32_t field = address >> kSharedRankShift; field != 0) {
      if (field > blocks.size() || (space == Space::Shared && field - 1 != owner->rank())) {
        warp.fault(FaultKind::OutOfBounds, lane,
                   concat(request.describe(), " at shared address ", Hex{address}, ", outside the ",
                          space == Space::Shared ? "block" : "cluster"));
        return false;
      }
      owner = &blocks[field - 1];
      if (owner != &warp.block() && !owner->admitVisitor(warp, lane, request.isAwaited))
        return false;
    }
    lanesByOwner[owner->rank()] |= kLaneBits[lane];
    pointers[lane] = owner->shared().access(warp, lane, address & lowBits(kSharedRankShift),
                                            request, stored ? (*stored)[lane].data() : nullptr);
    if (!pointers[lane])
      return false;
  }
  ++warp.launch().counts().sharedRequests;
  // Each block of a cluster has banks of its own.
  for (size_t rank = 0; rank < blocks.size(); ++rank)
    if (lanesByOwner[rank] != 0)
      warp.launch().noteBankConflicts(warp.line(), countBankConflicts(request, lanesByOwner[rank]));
  return true;
}

bool resolveIn(Warp &warp, Space space, const Request &request, LanePointers &pointers,
               const LaneBytes *stored) {
  switch (space) {
  case Space::Global:
  case Space::Const:
    return resolveGlobal(warp, request, pointers, space == Space::Global);
  case Space::Param:
    return resolveParameter(warp, request, pointers);
  case Space::Local:
    return resolveLocal(warp, request, pointers);
  case Space::Shared:
  case Space::SharedCluster:
    return resolveShared(warp, space, request, pointers, stored);
  default:
    break;
  }
  // Each lane's generic address may be in another space.
  Request part = request;
  for (LaneMask left = request.lanes; left != 0; left &= ~part.lanes) {
    Space found = spaceOfGeneric(request.addresses[firstLane(left)]);
    part.lanes = 0;
    for (unsigned lane : Lanes{left})
      if (spaceOfGeneric(request.addresses[lane]) == found)
        part.lanes |= kLaneBits[lane];
    if (!resolveIn(warp, found, part, pointers, stored))
      return false;
  }
  return true;
}

/// A strong read of a flag is ordered after whatever came before the fence of
/// the thread that wrote it.
void synchronizeThrough(Warp &warp, const Request &request, const LanePointers &pointers) {
  auto &published = warp.cluster().published();
  VectorClock &fenced = warp.memory().fenced;
  if (request.ordering == Ordering::Release)
    warp.clock().release(fenced);
  if (request.reads())
    warp.notePoll(request.addresses[firstLane(request.lanes)]);
  for (unsigned lane : Lanes{request.lanes}) {
    if (auto found = published.find(pointers[lane]); request.reads() && found != published.end())
      warp.clock().acquire(found->second);
    if (request.writes() && !fenced.empty())
      join(published[pointers[lane]], fenced);
  }
}

} // namespace

unsigned rankOfOwner(const Warp &warp, uint32_t address) {
  uint32_t field = address >> kSharedRankShift;
  return field == 0 ? warp.block().rank() : field - 1;
}

Request makeRequest(Warp &warp, Reg base, const Modifiers &modifiers, LaneMask lanes, Use use) {
  Request request;
  request.lanes = lanes;
  request.bytes = modifiers.bytes;
  request.use = use;
  request.ordering = modifiers.ordering;
  request.isAwaited = modifiers.isAwaited;
  LaneValues<uint64_t> bases = warp.values<uint64_t>(base);
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    request.addresses[lane] = bases[lane] + modifiers.offset;
  return request;
}

bool resolve(Warp &warp, Space space, const Request &request, LanePointers &pointers,
             const LaneBytes *stored) {
  if (!checkAlignment(warp, request) || !resolveIn(warp, space, request, pointers, stored))
    return false;
  if (request.ordering != Ordering::Weak)
    synchronizeThrough(warp, request, pointers);
  if (request.use == Use::Write && space != Space::Local)
    warp.launch().noteProgress();
  return true;
}

} // namespace nf::sim
