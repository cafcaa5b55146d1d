// Loads, stores and asynchronous copies.
#include "../Launch.h"
#include "../MemoryAccess.h"
#include "../Message.h"
#include "Instructions.h"
#include "Lanewise.h"

namespace nf::sim {
namespace {

// The operands of a load or store are its elements, and then the address.

template <typename T>
Step load(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const std::vector<Reg> &operands = instruction.operands;
  const Modifiers &m = instruction.modifiers;
  LanePointers pointers;
  if (!resolve(warp, m.space, makeRequest(warp, operands.back(), m, lanes, Use::Read), pointers))
    return Step::Fault;
  for (size_t i = 0; i + 1 < operands.size(); ++i) {
    LaneValues<T> element = warp.values<T>(operands[i]);
    for (unsigned lane : Lanes{lanes}) {
      T value;
      std::memcpy(&value, pointers[lane] + i * sizeof(T), sizeof(T));
      element.set(lane, value);
    }
  }
  return Step::Next;
}

template <size_t Bytes>
void copyLanes(const LanePointers &to, const LaneBytes &from, LaneMask lanes) {
  for (unsigned lane : Lanes{lanes})
    std::memcpy(to[lane], from[lane].data(), Bytes);
}

/// Writes `data` for each lane of a request.
bool write(Warp &warp, Space space, const Request &request, const LaneBytes &data) {
  constexpr std::array kCopies{copyLanes<1>, copyLanes<2>, copyLanes<4>, copyLanes<8>,
                               copyLanes<16>};
  LanePointers pointers;
  if (!resolve(warp, space, request, pointers, &data))
    return false;
  kCopies[std::countr_zero(request.bytes)](pointers, data, request.lanes);
  return true;
}

template <typename T>
Step store(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const std::vector<Reg> &operands = instruction.operands;
  const Modifiers &m = instruction.modifiers;
  LaneBytes data;
  for (size_t i = 0; i + 1 < operands.size(); ++i) {
    LaneValues<T> element = warp.values<T>(operands[i]);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      T value = element[lane];
      std::memcpy(&data[lane][i * sizeof(T)], &value, sizeof(T));
    }
  }
  Request request = makeRequest(warp, operands.back(), m, lanes, Use::Write);
  return write(warp, m.space, request, data) ? Step::Next : Step::Fault;
}

/// Caches are not simulated. Says whether a policy operand follows.
bool ignoreCacheHints(Decoder &d) {
  d.ignore({"ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1::evict_normal", "L1::evict_unchanged",
            "L1::evict_first", "L1::evict_last", "L1::no_allocate", "L2::evict_normal",
            "L2::evict_first", "L2::evict_last", "L2::64B", "L2::128B", "L2::256B"});
  return d.take("L2::cache_hint");
}

Modifiers takeAccess(Decoder &d) {
  Modifiers m{.type = d.takeType(), .space = d.takeSpace()};
  m.variant = d.take("v2") ? 2 : d.take("v4") ? 4 : 1;
  m.bytes = m.type.bytes() * m.variant;
  if (m.bytes == 0 || m.bytes > kMaxAccessBytes)
    d.unsupported();
  d.take("weak");
  if (d.takeAny({"volatile", "relaxed", "acquire"}))
    m.ordering = Ordering::Strong;
  else if (d.take("release"))
    m.ordering = Ordering::Release;
  if (m.ordering != Ordering::Weak)
    d.takeAny({"cta", "cluster", "gpu", "sys"});
  return m;
}

void decodeLoad(Decoder &d) {
  Modifiers m = takeAccess(d);
  if (m.space == Space::Global)
    d.take("nc");
  std::vector<Reg> operands;
  for (const syntax::Operand *element : d.nextElements(m.variant))
    operands.push_back(d.destination(*element, m.type, Decoder::Fit::OrWider));
  operands.push_back(d.address(m));
  if (ignoreCacheHints(d))
    d.source(kB64);
  Type bits{m.type.isSigned() ? Type::Signed : Type::Bits, m.type.bits};
  Handler handler = bits.bits == 8
                        ? (bits.isSigned() ? load<int8_t> : load<uint8_t>)
                        : byIntegerType(bits, []<typename T>() -> Handler { return load<T>; });
  d.emit(handler, std::move(operands), m);
}

void decodeStore(Decoder &d) {
  Modifiers m = takeAccess(d);
  m.isAwaited = d.take("async");
  Reg address = d.address(m);
  std::vector<Reg> operands;
  for (const syntax::Operand *element : d.nextElements(m.variant))
    operands.push_back(d.source(*element, m.type, Decoder::Fit::OrWider));
  operands.push_back(address);
  if (ignoreCacheHints(d))
    d.source(kB64);
  Handler handler = m.type.bits == 8 ? store<uint8_t>
                                     : byWidth({Type::Bits, m.type.bits},
                                               []<typename T>() -> Handler { return store<T>; });
  d.emit(handler, std::move(operands), m);
  if (m.isAwaited)
    decodeDelivery(d, address, m);
}

/// Reads the first `sizes[lane]` bytes of each lane's source.
bool readCopySource(Warp &warp, Request request, LaneValues<uint32_t> sizes, LaneBytes &data) {
  LaneMask partial = 0;
  for (unsigned lane : Lanes{request.lanes}) {
    if (sizes[lane] == request.bytes)
      continue;
    request.lanes &= ~kLaneBits[lane];
    if (sizes[lane] == 0)
      continue;
    partial |= kLaneBits[lane];
    bool tooLarge = sizes[lane] > request.bytes;
    if (tooLarge || request.addresses[lane] % request.bytes != 0) {
      warp.fault(tooLarge ? FaultKind::OutOfBounds : FaultKind::Misaligned, lane,
                 concat("a copy of ", request.bytes, " bytes with ", sizes[lane], " from ",
                        Hex{request.addresses[lane]}));
      return false;
    }
  }
  LanePointers pointers;
  if (request.lanes != 0 && !resolve(warp, Space::Global, request, pointers))
    return false;
  for (unsigned lane : Lanes{request.lanes})
    std::memcpy(data[lane].data(), pointers[lane], request.bytes);
  for (unsigned lane : Lanes{partial}) {
    request.lanes = kLaneBits[lane];
    request.bytes = sizes[lane];
    if (!warp.launch().global().access(warp, request, true))
      return false;
    std::memcpy(data[lane].data(), hostPointer(request.addresses[lane]), request.bytes);
  }
  return true;
}

/// The bytes move at once. That cannot be seen: until the wait, any access to
/// them is a fault.
Step copyAsync(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const std::vector<Reg> &operands = instruction.operands;
  Modifiers m = instruction.modifiers;
  Request to = makeRequest(warp, operands[0], m, lanes, Use::Write);
  m.offset = warp.values<uint64_t>(operands[2])[0];
  Request from = makeRequest(warp, operands[1], m, lanes, Use::Read);
  LaneBytes data{};
  if (!readCopySource(warp, from, warp.values<uint32_t>(operands[3]), data) ||
      !write(warp, Space::Shared, to, data))
    return Step::Fault;
  WarpMemory &memory = warp.memory();
  for (unsigned lane : Lanes{lanes}) {
    uint32_t address = offsetInBlock(to.addresses[lane]);
    warp.block().shared().setInFlight(address, m.bytes);
    memory.copies.push_back({lane, memory.committedGroups[lane], address, m.bytes});
  }
  return Step::Next;
}

Step commitCopies(Warp &warp, const Instruction &, LaneMask lanes) {
  for (unsigned lane : Lanes{lanes})
    ++warp.memory().committedGroups[lane];
  return Step::Next;
}

Step waitForCopies(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  WarpMemory &memory = warp.memory();
  std::erase_if(memory.copies, [&](const PendingCopy &copy) {
    if (!hasLane(lanes, copy.lane) ||
        memory.committedGroups[copy.lane] - copy.group <= instruction.modifiers.variant)
      return false;
    warp.block().shared().setLanded(copy.address, copy.bytes, {.time = warp.clock().now()});
    return true;
  });
  if (instruction.modifiers.variant == 0)
    warp.clock().acquire(memory.signalledCopies);
  return Step::Next;
}

void decodeCopyAsync(Decoder &d) {
  bool bypassesL1 = d.takeOneOf({"ca", "cg"}) == 1;
  d.takeOneOf({"shared", "shared::cta"});
  d.takeOneOf({"global"});
  bool hasPolicy = ignoreCacheHints(d);
  // The size is needed to decode the addresses that come before it.
  uint64_t bytes = d.peek(2).literal.bits;
  if (bytes != 16 && (bypassesL1 || (bytes != 4 && bytes != 8)))
    return d.fail("cp.async.cg copies 16 bytes, and cp.async.ca 4, 8 or 16");
  Modifiers to{.space = Space::Shared, .bytes = static_cast<uint32_t>(bytes)};
  Modifiers from{.space = Space::Global};
  std::vector<Reg> operands{d.address(to), d.address(from)};
  operands.push_back(d.constant(from.offset, kB64));
  Reg size = d.source(kB32);
  if (d.operandsLeft() > (hasPolicy ? 1 : 0)) {
    size = d.isPredicate(d.peek())
               ? d.compute(kB32, lanewise<uint32_t(bool, uint32_t)>([](bool ignored, uint32_t all) {
                             return ignored ? 0 : all;
                           }),
                           {d.source(kPredicate), size})
               : d.source(kB32);
  }
  operands.push_back(size);
  if (hasPolicy)
    d.source(kB64);
  d.emit(copyAsync, std::move(operands), to);
}

void decodeCopy(Decoder &d) {
  d.requireArchitecture(80);
  if (!d.take("async") || d.take("reduce"))
    return d.unsupported();
  if (d.take("bulk")) {
    decodeBulkCopy(d);
  } else if (d.take("mbarrier")) {
    decodeArrivalOfCopies(d);
  } else if (d.take("commit_group")) {
    d.emit(commitCopies, {});
  } else if (d.take("wait_group")) {
    d.emit(waitForCopies, {}, {.variant = static_cast<uint32_t>(d.nextInteger())});
  } else if (d.take("wait_all")) {
    d.emit(commitCopies, {});
    d.emit(waitForCopies, {});
  } else {
    decodeCopyAsync(d);
  }
}

/// A prefetch of a bad address does not fault on a card.
void decodePrefetch(Decoder &d) {
  Modifiers m{.space = d.takeSpace(), .bytes = kMaxAccessBytes};
  d.takeOneOf({"L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap"});
  d.address(m);
  d.emit(doNothing, {});
}

void decodeCreatePolicy(Decoder &d) {
  d.takeOneOf({"fractional"});
  d.takeOneOf({"b64"});
  d.take("L2::evict_unchanged");
  ignoreCacheHints(d);
  d.emitCopy(d.destination(kB64), d.constant(0, kB64), kB64);
  if (d.operandsLeft() != 0)
    d.source(kF32);
}

} // namespace

void addMemory(OpcodeTable &table) {
  table.insert({{"ld", decodeLoad},
                {"ldu", decodeLoad},
                {"st", decodeStore},
                {"cp", decodeCopy},
                {"prefetch", decodePrefetch},
                {"createpolicy", decodeCreatePolicy}});
}

} // namespace nf::sim
