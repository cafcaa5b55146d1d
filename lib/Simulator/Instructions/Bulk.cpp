// `cp.async.bulk`, with and without a tensor map, and its groups.
#include "../BulkCopy.h"
#include "../Launch.h"
#include "../MemoryAccess.h"
#include "../Message.h"
#include "Instructions.h"

namespace nf::sim {
namespace {

/// Bits of a copy's variant.
constexpr uint32_t kTensor = 1, kStore = 2, kMulticast = 4, kFromShared = 8;

/// The places of a copy's operands. `kFar` is the global address, the tensor map or, between
/// blocks, the source. From `kExtent` on come the coordinates or the size.
enum : uint8_t { kNear, kFar, kBarrier, kBlocks, kExtent };

bool multicast(Warp &warp, unsigned lane, BulkCopy &copy, uint32_t address, uint32_t barrier,
               uint32_t blocks) {
  if (blocks >> warp.cluster().blocks().size() != 0) {
    warp.fault(FaultKind::OutOfBounds, lane,
               concat("the mask ", Hex{blocks}, " names a block outside the cluster"));
    return false;
  }
  for (unsigned rank : Lanes{blocks}) {
    uint32_t owner = (rank + 1) << kSharedRankShift;
    if (!copy.writeShared(owner | offsetInBlock(address), owner | offsetInBlock(barrier)))
      return false;
  }
  return true;
}

bool copyForLane(Warp &warp, const Instruction &instruction, unsigned lane) {
  const std::vector<Reg> &operands = instruction.operands;
  auto has = [&](uint32_t bit) { return (instruction.modifiers.variant & bit) != 0; };
  auto address = [&](size_t i) { return warp.values<uint64_t>(operands[i])[lane]; };
  std::array<int32_t, cuda::kMaxTensorMapRank> extent{};
  size_t rank = operands.size() - kExtent;
  for (size_t axis = 0; axis < rank; ++axis)
    extent[axis] = warp.values<int32_t>(operands[kExtent + axis])[lane];

  BulkCopy copy(warp, lane);
  if (has(kTensor) ? !copy.selectTile(address(kFar), {extent.data(), rank}, has(kStore))
                   : !copy.selectBytes(address(kFar), extent[0]))
    return false;
  if (has(kStore))
    return copy.store(address(kNear));
  if (has(kFromShared) ? !copy.readShared(address(kBarrier)) : !copy.readGlobal())
    return false;
  if (has(kMulticast))
    return multicast(warp, lane, copy, address(kNear), address(kBarrier),
                     warp.values<uint16_t>(operands[kBlocks])[lane]);
  return copy.writeShared(address(kNear), address(kBarrier));
}

Step copy(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  for (unsigned lane : Lanes{lanes})
    if (!copyForLane(warp, instruction, lane))
      return Step::Fault;
  return Step::Next;
}

Step commit(Warp &warp, const Instruction &, LaneMask lanes) {
  for (unsigned lane : Lanes{lanes})
    ++warp.memory().bulkGroups[lane].committed;
  return Step::Next;
}

Step wait(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  for (unsigned lane : Lanes{lanes}) {
    BulkGroups &groups = warp.memory().bulkGroups[lane];
    if (groups.committed - groups.finished <= instruction.modifiers.variant)
      continue;
    groups.finished = groups.committed - instruction.modifiers.variant;
    if (groups.signal != 0)
      warp.clock().observe({groups.signal, groups.finished});
  }
  return Step::Next;
}

/// Decodes a global address or, with a rank, a tensor map and its coordinates.
void decodeFar(Decoder &d, unsigned rank, Space space, std::vector<Reg> &operands) {
  const std::vector<syntax::Operand> &coordinates = d.peek().items;
  if (coordinates.size() != rank)
    d.fail(concat("expected ", rank, " coordinates"));
  for (const syntax::Operand &coordinate : coordinates)
    operands.push_back(d.source(coordinate, kB32));
  operands[kFar] = d.wholeAddress(rank != 0 ? Space::Generic : space);
}

void decodeTransfer(Decoder &d) {
  unsigned rank = 0;
  if (d.take("tensor")) {
    rank = 1 + d.takeOneOf({"1d", "2d", "3d", "4d", "5d"});
    d.take("tile");
  }
  bool hasPolicy = d.take("L2::cache_hint");
  uint32_t variant = rank != 0 ? kTensor : 0;
  std::vector<Reg> operands(kExtent, d.constant(0, kB64));
  bool isPrefetch = d.take("prefetch"), isStore = !isPrefetch && d.take("bulk_group");
  if (isPrefetch || isStore) {
    d.takeOneOf({"global"});
    d.takeOneOf({isStore ? "shared::cta" : "L2"});
    decodeFar(d, rank, Space::Global, operands);
    if (isStore)
      operands[kNear] = d.wholeAddress(Space::Shared);
    variant |= kStore;
  } else {
    d.takeOneOf({"mbarrier::complete_tx::bytes"});
    d.takeOneOf({"shared::cluster", "shared::cta"});
    bool isFromShared = rank == 0 && d.take("shared::cta");
    if (!isFromShared)
      d.takeOneOf({"global"});
    variant |= isFromShared ? kFromShared : d.take("multicast::cluster") ? kMulticast : 0;
    operands[kNear] = d.wholeAddress(Space::SharedCluster);
    decodeFar(d, rank, isFromShared ? Space::Shared : Space::Global, operands);
  }
  if (rank == 0)
    operands.push_back(d.source(kB32));
  if ((variant & kStore) == 0)
    operands[kBarrier] = d.wholeAddress(Space::SharedCluster);
  if ((variant & kMulticast) != 0)
    operands[kBlocks] = d.source(kB16);
  if (hasPolicy)
    d.source(kB64);
  d.emit(isPrefetch ? doNothing : copy, std::move(operands), {.variant = variant});
}

} // namespace

void decodeBulkCopy(Decoder &d) {
  d.requireArchitecture(90);
  if (d.take("commit_group")) {
    d.emit(commit, {});
  } else if (d.take("wait_group")) {
    d.take("read");
    d.emit(wait, {}, {.variant = static_cast<uint32_t>(d.nextInteger())});
  } else {
    decodeTransfer(d);
  }
}

} // namespace nf::sim
