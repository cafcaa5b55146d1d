// `mbarrier`, and the instructions that report to one: `st.async` and `cp.async.mbarrier`.
#include "../Launch.h"
#include "../MemoryAccess.h"
#include "../Message.h"
#include "Instructions.h"

namespace nf::sim {
namespace {

/// Bits of an instruction's variant.
constexpr uint32_t kRelaxed = 1, kTakesParity = 2, kMaySleep = 4;

/// An mbarrier lies in shared memory, whichever way its address is given.
Space sharedSpace(Space written) {
  return written == Space::Generic ? Space::SharedCluster : written;
}

Step outOfRange(Warp &warp, unsigned lane) {
  return warp.fault(FaultKind::DivergentBarrier, lane,
                    "the mbarrier's count of arrivals or of bytes leaves its range");
}

/// Calls `use(barrier, lane)` for each lane, which gives false if a count leaves its range. To the
/// race detector this is a read, so it must follow the write that initialised the barrier.
template <typename Visit>
Step withBarriers(Warp &warp, Reg base, const Modifiers &m, LaneMask lanes, Visit use) {
  Request request = makeRequest(warp, base, m, lanes, Use::Read);
  request.bytes = MemoryBarrier::kBytes;
  request.isAwaited = true;
  LanePointers pointers;
  if (!resolve(warp, sharedSpace(m.space), request, pointers))
    return Step::Fault;
  for (unsigned lane : Lanes{lanes}) {
    MemoryBarrier *barrier = barrierAt(warp, lane, request.addresses[lane]);
    if (!barrier)
      return Step::Fault;
    if (!use(*barrier, lane))
      return outOfRange(warp, lane);
  }
  return Step::Next;
}

// Operands: the barrier, and its count. With a count of none, it is invalidated.
Step initialise(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const Modifiers &m = instruction.modifiers;
  Request request = makeRequest(warp, instruction.operands[0], m, lanes, Use::Write);
  LanePointers pointers;
  if (!resolve(warp, Space::Shared, request, pointers))
    return Step::Fault;
  for (unsigned lane : Lanes{lanes}) {
    uint32_t offset = offsetInBlock(request.addresses[lane]);
    warp.block().memoryBarriers().erase(offset);
    if (instruction.operands.size() == 1)
      continue;
    uint32_t count = warp.values<uint32_t>(instruction.operands[1])[lane];
    if (count == 0 || count > MemoryBarrier::kMaxCount)
      return outOfRange(warp, lane);
    warp.block().memoryBarriers().try_emplace(offset, warp.block(), count);
  }
  return Step::Next;
}

// Operands: the state, the barrier, the bytes to expect, and the arrivals.
Step arrive(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const std::vector<Reg> &operands = instruction.operands;
  const Modifiers &m = instruction.modifiers;
  return withBarriers(warp, operands[1], m, lanes, [&](MemoryBarrier &barrier, unsigned lane) {
    warp.values<uint64_t>(operands[0]).set(lane, barrier.phase());
    uint32_t count = warp.values<uint32_t>(operands[3])[lane];
    return barrier.expectBytes(warp.values<uint32_t>(operands[2])[lane]) &&
           (count == 0 || barrier.arrive(warp, lane, count, (m.variant & kRelaxed) == 0));
  });
}

// Operands: the barrier, and the bytes that have come.
Step completeBytes(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const std::vector<Reg> &operands = instruction.operands;
  return withBarriers(
      warp, operands[0], instruction.modifiers, lanes, [&](MemoryBarrier &barrier, unsigned lane) {
        return barrier.expectBytes(-int64_t{warp.values<uint32_t>(operands[1])[lane]});
      });
}

// The operand is the barrier, and the variant is the number of arrivals that it counts.
Step arriveForCopies(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const Modifiers &m = instruction.modifiers;
  WarpMemory &memory = warp.memory();
  VectorClock earlier = memory.signalledCopies;
  return withBarriers(warp, instruction.operands[0], m, lanes,
                      [&](MemoryBarrier &barrier, unsigned lane) {
                        Completion completion = barrier.completion();
                        std::erase_if(memory.copies, [&](const PendingCopy &copy) {
                          if (copy.lane == lane)
                            warp.block().shared().setLanded(copy.address, copy.bytes, completion);
                          return copy.lane == lane;
                        });
                        include(memory.signalledCopies, completion);
                        return barrier.arriveForCopies(earlier, m.variant);
                      });
}

// Operands: the answer, the barrier, and a state or a parity.
Step wait(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const std::vector<Reg> &operands = instruction.operands;
  const Modifiers &m = instruction.modifiers;
  MemoryBarrier *unfinished = nullptr;
  Step step = withBarriers(warp, operands[1], m, lanes, [&](MemoryBarrier &barrier, unsigned lane) {
    uint64_t phase = (m.variant & kTakesParity) != 0 ? warp.values<uint32_t>(operands[2])[lane]
                                                     : warp.values<uint64_t>(operands[2])[lane];
    bool hasEnded = barrier.test(warp, phase % 2 == 1, (m.variant & kRelaxed) == 0);
    warp.values<bool>(operands[0]).set(lane, hasEnded);
    unfinished = hasEnded ? unfinished : &barrier;
    return true;
  });
  if (step != Step::Next || !unfinished)
    return step;
  // Lanes elsewhere in the warp may be the ones that are awaited, so a part of one only polls.
  warp.notePoll(m.offset);
  if ((m.variant & kMaySleep) == 0 || lanes != warp.liveLanes())
    return Step::Next;
  unfinished->suspend(warp);
  return Step::Pause;
}

// Operands: the address that has just been written, the barrier, and that address's offset.
Step deliver(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const std::vector<Reg> &operands = instruction.operands;
  const Modifiers &m = instruction.modifiers;
  auto written = [&](unsigned lane) {
    return warp.values<uint64_t>(operands[0])[lane] + warp.values<uint64_t>(operands[2])[lane];
  };
  for (unsigned lane : Lanes{lanes}) {
    uint64_t barrier = warp.values<uint64_t>(operands[1])[lane] + m.offset;
    if ((static_cast<uint32_t>(barrier ^ written(lane)) >> kSharedRankShift) != 0)
      return warp.fault(FaultKind::OutOfBounds, lane,
                        "the mbarrier is not in the block that is written to");
  }
  return withBarriers(warp, operands[1], m, lanes, [&](MemoryBarrier &barrier, unsigned lane) {
    return barrier.deliver(warp, lane, offsetInBlock(written(lane)), m.bytes);
  });
}

void decodeArrive(Decoder &d, Modifiers m, bool arrives) {
  bool expects = !arrives || d.take("expect_tx");
  if (expects)
    d.requireArchitecture(90);
  Reg state = arrives ? d.destination(kB64) : d.temporary(kB64);
  Reg barrier = d.address(m);
  Reg bytes = expects ? d.source(kB32) : d.constant(0, kB32);
  Reg count = d.operandsLeft() != 0 ? d.source(kB32) : d.constant(arrives ? 1 : 0, kB32);
  d.emit(arrive, {state, barrier, bytes, count}, m);
}

void decodeWait(Decoder &d, Modifiers m, bool maySleep) {
  if (maySleep)
    d.requireArchitecture(90);
  bool takesParity = d.take("parity");
  m.variant |= (takesParity ? kTakesParity : 0) | (maySleep ? kMaySleep : 0);
  std::vector<Reg> operands{d.destination(kPredicate), d.address(m)};
  operands.push_back(d.source(takesParity ? kB32 : kB64));
  if (maySleep && d.operandsLeft() != 0)
    d.source(kB32); // A time limit.
  d.emit(wait, std::move(operands), m);
}

void decodeMemoryBarrier(Decoder &d) {
  d.requireArchitecture(80);
  d.takeOneOf({"b64"});
  Modifiers m{.space = d.takeSpace(), .bytes = MemoryBarrier::kBytes};
  if (windowBase(sharedSpace(m.space)) != windowBase(Space::Shared))
    return d.unsupported();
  if (std::optional<unsigned> form = d.takeAny({"init", "inval"})) {
    std::vector<Reg> operands{d.address(m)};
    if (form == 0)
      operands.push_back(d.source(kB32));
    d.emit(initialise, std::move(operands), m);
    return;
  }
  m.variant = d.takeAny({"relaxed", "release", "acquire"}) == 0 ? kRelaxed : 0;
  d.takeAny({"cta", "cluster"});
  if (d.take("complete_tx")) {
    d.requireArchitecture(90);
    std::vector<Reg> operands{d.address(m), d.source(kB32)};
    d.emit(completeBytes, std::move(operands), m);
    return;
  }
  unsigned form = d.takeOneOf({"arrive", "expect_tx", "test_wait", "try_wait"});
  if (form < 2)
    decodeArrive(d, m, /*arrives=*/form == 0);
  else
    decodeWait(d, m, /*maySleep=*/form == 3);
}

} // namespace

void decodeDelivery(Decoder &d, Reg address, Modifiers store) {
  d.requireArchitecture(90);
  if (sharedSpace(store.space) != Space::SharedCluster || store.type.bits < 32)
    return d.unsupported();
  d.takeOneOf({"mbarrier::complete_tx::bytes"});
  Reg offset = d.constant(store.offset, kB64), barrier = d.address(store);
  d.emit(deliver, {address, barrier, offset}, store);
}

void decodeArrivalOfCopies(Decoder &d) {
  d.takeOneOf({"arrive"});
  d.takeOneOf({"b64"});
  Modifiers m{.space = d.takeAny({"shared", "shared::cta"}) ? Space::Shared : Space::Generic,
              .variant = d.take("noinc") ? 1U : 0U,
              .bytes = MemoryBarrier::kBytes};
  Reg barrier = d.address(m);
  d.emit(arriveForCopies, {barrier}, m);
}

void addMemoryBarriers(OpcodeTable &table) { table.insert({"mbarrier", decodeMemoryBarrier}); }

} // namespace nf::sim
