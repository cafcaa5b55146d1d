// Instructions that pass values among a warp's lanes. None of them orders
// memory. The last operand of each is its member mask.
#include "WarpLevel.h"

#include "../Message.h"
#include "Instructions.h"
#include "Lanewise.h"

namespace nf::sim {
namespace {

enum class Shuffle : uint8_t { Up, Down, Butterfly, Index };

/// Empty if the source is out of range.
std::optional<unsigned> sourceLane(Shuffle mode, int lane, uint32_t b, uint32_t c) {
  int offset = static_cast<int>(b & 31), segment = static_cast<int>(c >> 8 & 31);
  int bound = (lane & segment) | (static_cast<int>(c & 31) & ~segment);
  int source = mode == Shuffle::Up          ? lane - offset
               : mode == Shuffle::Down      ? lane + offset
               : mode == Shuffle::Butterfly ? lane ^ offset
                                            : (lane & segment) | (offset & ~segment);
  if (mode == Shuffle::Up ? source < bound : source > bound)
    return std::nullopt;
  return source;
}

Step shuffle(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const std::vector<Reg> &operands = instruction.operands;
  if (Step step = gatherMembers(warp, operands.back(), lanes, FaultKind::DivergentShuffle);
      step != Step::Next)
    return step;
  auto values = [&](size_t i) { return warp.values<uint32_t>(operands[i]); };
  LaneValues<uint32_t> a = values(2), b = values(3), c = values(4), members = values(5);
  auto mode = static_cast<Shuffle>(instruction.modifiers.variant);
  uint32_t results[kWarpSize], inRange[kWarpSize];
  for (unsigned lane : Lanes{lanes}) {
    std::optional<unsigned> found = sourceLane(mode, static_cast<int>(lane), b[lane], c[lane]);
    unsigned source = found.value_or(lane);
    if (!hasLane(lanes & members[lane], source))
      return warp.fault(FaultKind::DivergentShuffle, lane,
                        concat("it reads lane ", source, ", which ",
                               hasLane(warp.liveLanes(), source) ? "is not in its member mask"
                                                                 : "is not running"));
    results[lane] = a[source];
    inRange[lane] = found ? ~0U : 0;
  }
  values(0).assign(results, lanes);
  values(1).assign(inRange, lanes);
  return Step::Next;
}

void decodeShuffle(Decoder &d) {
  d.takeOneOf({"sync"});
  d.takeOneOf({"b32"});
  auto [value, inRange] = d.destinationPair(kB32);
  d.emit(shuffle,
         {value, inRange.value_or(d.temporary(kPredicate)), d.source(kB32), d.source(kB32),
          d.source(kB32), d.source(kB32)},
         {.variant = d.takeOneOf({"up", "down", "bfly", "idx"})});
}

/// Gives each lane `Combine{}(modifiers, values, lane, its members)`.
template <typename T, typename Combine>
Step overMembers(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const std::vector<Reg> &operands = instruction.operands;
  if (Step step = gatherMembers(warp, operands[2], lanes, FaultKind::DivergentShuffle);
      step != Step::Next)
    return step;
  uint32_t results[kWarpSize];
  for (unsigned lane : Lanes{lanes})
    results[lane] = Combine{}(instruction.modifiers, warp.values<T>(operands[1]), lane,
                              lanes & warp.values<uint32_t>(operands[2])[lane]);
  warp.values<uint32_t>(operands[0]).assign(results, lanes);
  return Step::Next;
}

struct Vote {
  uint32_t operator()(const Modifiers &m, LaneValues<bool> votes, unsigned,
                      LaneMask members) const {
    LaneMask ballot = 0;
    for (unsigned lane : Lanes{members})
      ballot |= votes[lane] ? kLaneBits[lane] : 0;
    bool all = ballot == members, any = ballot != 0;
    auto truth = LaneValues<bool>::toStorage;
    return std::array{truth(all), truth(any), truth(all || !any), ballot}[m.variant];
  }
};

struct Reduce {
  uint32_t operator()(const Modifiers &m, LaneValues<uint32_t> values, unsigned self,
                      LaneMask members) const {
    // Flipping the top bit makes a signed order an unsigned one.
    uint32_t flip = m.type.isSigned() ? 1U << 31 : 0, a = values[self];
    for (unsigned lane : Lanes{members & ~kLaneBits[self]}) {
      uint32_t b = values[lane];
      bool isLess = (a ^ flip) < (b ^ flip);
      a = std::array{a + b, isLess ? a : b, isLess ? b : a, a & b, a | b, a ^ b}[m.variant];
    }
    return a;
  }
};

struct Match {
  template <typename T>
  uint32_t operator()(const Modifiers &, LaneValues<T> values, unsigned self,
                      LaneMask members) const {
    LaneMask same = 0;
    for (unsigned lane : Lanes{members})
      same |= values[lane] == values[self] ? kLaneBits[lane] : 0;
    return same;
  }
};

void decodeVote(Decoder &d) {
  d.takeOneOf({"sync"});
  uint32_t mode = d.takeOneOf({"all", "any", "uni", "ballot"});
  emitSimple(d, overMembers<bool, Vote>, d.takeType().bits == 32 ? kB32 : kPredicate,
             {kPredicate, kB32}, {.variant = mode});
}

void decodeReduce(Decoder &d) {
  d.requireArchitecture(80);
  d.takeOneOf({"sync"});
  Type type = d.takeType();
  emitSimple(d, type.isFloat() || type.bits != 32 ? nullptr : overMembers<uint32_t, Reduce>, kB32,
             {kB32, kB32},
             {.type = type, .variant = d.takeOneOf({"add", "min", "max", "and", "or", "xor"})});
}

void decodeMatch(Decoder &d) {
  d.takeOneOf({"any"});
  d.takeOneOf({"sync"});
  Type type = d.takeType();
  emitSimple(d, type.bits == 64 ? overMembers<uint64_t, Match> : overMembers<uint32_t, Match>, kB32,
             {type, kB32});
}

Step elect(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const std::vector<Reg> &operands = instruction.operands;
  if (Step step = gatherMembers(warp, operands[2], lanes, FaultKind::DivergentShuffle);
      step != Step::Next)
    return step;
  for (unsigned lane : Lanes{lanes}) {
    unsigned leader = firstLane(lanes & warp.values<uint32_t>(operands[2])[lane]);
    warp.values<uint32_t>(operands[0]).set(lane, leader);
    warp.values<bool>(operands[1]).set(lane, lane == leader);
  }
  return Step::Next;
}

void decodeElect(Decoder &d) {
  d.requireArchitecture(90);
  d.takeOneOf({"sync"});
  auto [leader, isLeader] = d.destinationPair(kB32);
  if (!isLeader)
    return d.fail("expected a lane and a predicate, as `d|p`");
  d.emit(elect, {leader, *isLeader, d.source(kB32)});
}

void decodeActiveMask(Decoder &d) {
  d.takeOneOf({"b32"});
  Handler handler = [](Warp &warp, const Instruction &instruction, LaneMask lanes) {
    for (unsigned lane : Lanes{lanes})
      warp.values<uint32_t>(instruction.operands[0]).set(lane, lanes);
    return Step::Next;
  };
  emitSimple(d, handler, kB32, {});
}

} // namespace

Step gatherMembers(Warp &warp, Reg members, LaneMask lanes, FaultKind kind) {
  LaneValues<uint32_t> masks = warp.values<uint32_t>(members);
  LaneMask needed = 0, named = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    LaneMask mask = (lanes & kLaneBits[lane]) != 0 ? masks[lane] : 0;
    needed |= mask;
    named |= mask & kLaneBits[lane];
  }
  if (named != lanes) {
    unsigned lane = firstLane(lanes & ~named);
    return warp.fault(kind, lane,
                      concat("the thread is not in its own member mask ", Hex{masks[lane]}));
  }
  LaneMask missing = needed & warp.liveLanes() & ~lanes;
  return missing == 0 ? Step::Next : warp.gather(kind, missing);
}

Step gatherWholeWarp(Warp &warp, LaneMask lanes) {
  return lanes == kAllLanes ? Step::Next : warp.gather(FaultKind::DivergentShuffle, ~lanes);
}

void addWarpLevel(OpcodeTable &table) {
  table.insert({{"shfl", decodeShuffle},
                {"vote", decodeVote},
                {"redux", decodeReduce},
                {"match", decodeMatch},
                {"elect", decodeElect},
                {"activemask", decodeActiveMask}});
}

} // namespace nf::sim
