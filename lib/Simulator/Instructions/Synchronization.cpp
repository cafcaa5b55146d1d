// Barriers, fences and traps.
#include "../Launch.h"
#include "../Message.h"
#include "Instructions.h"
#include "WarpLevel.h"

namespace nf::sim {
namespace {

/// The low bits of a barrier's variant say which form it is.
constexpr uint32_t kAligned = 1 << 8, kForm = kAligned - 1;

Step synchronizeWarp(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  Reg members = instruction.operands[0];
  if (Step step = gatherMembers(warp, members, lanes, FaultKind::DivergentBarrier);
      step != Step::Next)
    return step;
  while (lanes != 0) {
    LaneMask group = lanes & warp.values<uint32_t>(members)[firstLane(lanes)];
    if (group == warp.liveLanes())
      warp.clock().synchronizeWarp();
    else
      warp.clock().synchronizeLanes(group);
    lanes &= ~group;
  }
  return Step::Next;
}

/// A warp comes to a block's or a cluster's barrier as a whole.
Step gatherWarp(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  if (lanes != warp.liveLanes())
    return warp.gather(FaultKind::DivergentBarrier, warp.liveLanes() & ~lanes);
  if ((instruction.modifiers.variant & kAligned) != 0 && lanes != warp.existingLanes())
    return warp.fault(FaultKind::DivergentBarrier, firstLane(lanes),
                      concat("lanes ", Hex{warp.existingLanes() & ~lanes},
                             " of the warp exited without coming to this aligned barrier"));
  return Step::Next;
}

Step blockBarrier(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  if (Step step = gatherWarp(warp, instruction, lanes); step != Step::Next)
    return step;
  const std::vector<Reg> &operands = instruction.operands;
  unsigned lane = firstLane(lanes);
  Arrival arrival{
      .kind = static_cast<Arrival::Kind>(instruction.modifiers.variant & kForm),
      .barrier = warp.values<uint32_t>(operands[1])[lane],
      .threads = warp.values<uint32_t>(operands[2])[lane],
      .aligned = (instruction.modifiers.variant & kAligned) != 0,
      .votes = warp.trueLanes(operands[3]) & lanes,
      .result = operands[0],
  };
  if (arrival.barrier >= kBarriersPerBlock || arrival.threads % kWarpSize != 0)
    return warp.fault(FaultKind::DivergentBarrier, lane,
                      concat("barrier ", arrival.barrier, " for ", arrival.threads,
                             " threads; barriers are 0 to 15, and count whole warps"));
  return warp.block().arrive(warp, arrival);
}

enum ClusterForm : uint8_t { kWait, kArrive, kArriveRelaxed };

Step clusterBarrier(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  if (Step step = gatherWarp(warp, instruction, lanes); step != Step::Next)
    return step;
  uint32_t form = instruction.modifiers.variant & kForm;
  return form == kWait ? warp.cluster().wait(warp) : warp.cluster().arrive(warp, form == kArrive);
}

void decodeClusterBarrier(Decoder &d, uint32_t aligned) {
  d.requireArchitecture(90);
  uint32_t form = d.takeOneOf({"wait", "arrive"});
  if (!d.take(form == kWait ? "acquire" : "release") && form == kArrive && d.take("relaxed"))
    form = kArriveRelaxed;
  d.emit(clusterBarrier, {}, {.variant = form | aligned});
}

void decodeBlockBarrier(Decoder &d, uint32_t aligned) {
  d.take("cta");
  uint32_t form = d.takeOneOf({"sync", "arrive", "red"});
  bool reduces = form == static_cast<uint32_t>(Arrival::Kind::Count);
  if (reduces)
    form += d.takeOneOf({"popc", "and", "or"});
  Reg result =
      reduces ? d.destination(d.takeType().bits == 32 ? kB32 : kPredicate) : d.temporary(kB32);
  Reg barrier = d.source(kB32);
  bool counted =
      d.operandsLeft() > (reduces ? 1 : 0) || form == static_cast<uint32_t>(Arrival::Kind::Arrive);
  Reg threads = counted ? d.source(kB32) : d.constant(0, kB32);
  Reg vote = reduces ? d.source(kPredicate) : d.constant(0, kPredicate);
  d.emit(blockBarrier, {result, barrier, threads, vote}, {.variant = form | aligned});
}

void decodeBarrier(Decoder &d) {
  if (d.take("warp")) {
    d.takeOneOf({"sync"});
    d.emit(synchronizeWarp, {d.source(kB32)});
    return;
  }
  uint32_t aligned = d.opcode() == "bar" || d.take("aligned") ? kAligned : 0;
  if (d.take("cluster"))
    decodeClusterBarrier(d, aligned);
  else
    decodeBlockBarrier(d, aligned);
}

Step fence(Warp &warp, const Instruction &, LaneMask) {
  warp.clock().release(warp.memory().fenced);
  return Step::Next;
}

Step fenceProxy(Warp &warp, const Instruction &, LaneMask) {
  warp.clock().fenceProxy();
  return Step::Next;
}

void decodeProxyFence(Decoder &d) {
  d.requireArchitecture(90);
  d.takeOneOf({"async"});
  bool coversShared = d.takeAny({"global", "shared::cta", "shared::cluster"}) != 0;
  d.emit(coversShared ? fenceProxy : doNothing, {});
}

void decodeFence(Decoder &d) {
  if (d.take("proxy"))
    return decodeProxyFence(d);
  if (d.take("mbarrier_init"))
    d.requireArchitecture(90);
  d.takeAny({"sc", "acq_rel", "acquire", "release"});
  d.takeOneOf({"cta", "cluster", "gpu", "gl", "sys"});
  d.emit(fence, {});
}

Step sleep(Warp &warp, const Instruction &, LaneMask) {
  warp.notePoll(0);
  return Step::Next;
}

void decodeSleep(Decoder &d) {
  d.takeOneOf({"u32"});
  d.emit(sleep, {d.source(kB32)});
}

Step trap(Warp &warp, const Instruction &, LaneMask lanes) {
  return warp.fault(FaultKind::Trap, firstLane(lanes), "the kernel stopped itself");
}

} // namespace

void addSynchronization(OpcodeTable &table) {
  table.insert({{"bar", decodeBarrier},
                {"barrier", decodeBarrier},
                {"fence", decodeFence},
                {"membar", decodeFence},
                {"nanosleep", decodeSleep},
                {"trap", [](Decoder &d) { d.emit(trap, {}); }}});
}

} // namespace nf::sim
