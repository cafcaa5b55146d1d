#include "SharedMemory.h"

#include "Launch.h"
#include "Message.h"

#include <cstring>

namespace nf::sim {
namespace {

constexpr unsigned kBanks = 32, kBankBytes = 4;

} // namespace

SharedMemory::SharedMemory(const Kernel &kernel, uint64_t dynamicBytes)
    : kernel_(kernel), dynamic_{kernel.dynamicSharedAddress, dynamicBytes},
      dynamicOffset_(
          kernel.sharedVariables.empty() ? 0 : alignUp(kernel.sharedVariables.back().end(), 32)),
      cellShift_(std::countr_zero(kernel.sharedGranule)), data_(dynamicOffset_ + dynamicBytes),
      cells_(data_.size() >> cellShift_) {}

void SharedMemory::reset() { std::ranges::fill(cells_, Cell{}); }

uint32_t SharedMemory::offsetOf(uint32_t address) const {
  return address < dynamic_.begin ? address : address - dynamic_.begin + dynamicOffset_;
}

bool SharedMemory::isInBounds(uint32_t address, uint32_t bytes) const {
  return dynamic_.contains(address, bytes) ||
         std::ranges::any_of(kernel_.sharedVariables,
                             [&](const Extent &extent) { return extent.contains(address, bytes); });
}

std::string SharedMemory::describePlace(uint32_t address) const {
  return address >= dynamic_.begin
             ? concat("offset ", address - dynamic_.begin, " of dynamic shared memory")
             : concat("shared address ", Hex{address});
}

std::byte *SharedMemory::reportRace(Warp &warp, unsigned lane, uint32_t address,
                                    const Request &request, const Touch &other,
                                    std::string_view what) const {
  warp.fault(
      FaultKind::SharedRace, lane,
      concat(request.describe(), " at ", describePlace(address), " is not ordered after the ",
             other.inFlight || other.signal != 0 ? "unfinished asynchronous " : "", what, " by ",
             warp.cluster().describeThread(other.thread), " at PTX line ", uint32_t{other.line}));
  return nullptr;
}

std::byte *SharedMemory::reportOutOfBounds(Warp &warp, unsigned lane, uint32_t address,
                                           const Request &request) const {
  std::string where = describePlace(address) + ", before every variable";
  for (const Extent &variable : kernel_.sharedVariables)
    if (variable.begin <= address)
      where = concat("offset ", address - variable.begin, " of a shared variable of ",
                     variable.bytes, " bytes");
  if (address >= dynamic_.begin)
    where = concat(describePlace(address), ", which has ", dynamic_.bytes, " bytes");
  warp.fault(FaultKind::OutOfBounds, lane, concat(request.describe(), " at ", where));
  return nullptr;
}

std::byte *SharedMemory::access(Warp &warp, unsigned lane, uint32_t address, const Request &request,
                                const std::byte *stored) {
  if (!isInBounds(address, request.bytes))
    return reportOutOfBounds(warp, lane, address, request);

  const WarpClock &clock = warp.clock();
  const Touch touch{.time = clock.now(),
                    .line = warp.line(),
                    .strong = request.ordering != Ordering::Weak,
                    .thread = warp.threadInCluster(lane)};
  auto isPast = [&](const Touch &other) { return other.isBefore(clock, lane); };
  auto races = [&](const Touch &other) {
    return !isPast(other) && !(other.strong && touch.strong);
  };
  auto isOfThisWarp = [&](const Touch &other) {
    return other.signal == 0 && other.thread / kWarpSize == touch.thread / kWarpSize;
  };
  auto reportRace = [&](const Touch &other, std::string_view what) {
    return this->reportRace(warp, lane, address, request, other, what);
  };

  uint32_t offset = offsetOf(address), cellBytes = 1U << cellShift_;
  for (uint32_t done = 0; done < request.bytes; done += cellBytes) {
    Cell &cell = cells_[(offset + done) >> cellShift_];
    if (cell.write.inFlight || (cell.write.signal != 0 && !isPast(cell.write)))
      return reportRace(cell.write, "write");
    if (races(cell.write) &&
        (!stored || std::memcmp(stored + done, &data_[offset + done], cellBytes) != 0))
      return reportRace(cell.write, "write");
    if (touch.strong && cell.write.strong && races(cell.plainWrite))
      return reportRace(cell.plainWrite, "write");
    if (request.reads() && cell.write.time == 0) {
      warp.fault(FaultKind::UnwrittenRead, lane,
                 concat(request.describe(), " at ", describePlace(address)));
      return nullptr;
    }

    if (request.writes()) {
      for (const Touch &read : cell.reads)
        if (races(read))
          return reportRace(read, "read");
      if (touch.strong && !cell.write.strong)
        cell.plainWrite = cell.write;
      cell.write = touch;
      continue;
    }
    // Keep an unordered reader beside this one, of another warp if there is one.
    // An asynchronous one is kept above all, since no barrier ends it.
    bool mayYield = cell.reads[1].signal == 0 && !isOfThisWarp(cell.reads[0]);
    if (!isPast(cell.reads[0]) && (mayYield || isPast(cell.reads[1])))
      cell.reads[1] = cell.reads[0];
    cell.reads[0] = touch;
  }
  // The next lane of this request is compared with it.
  if (stored)
    std::memcpy(&data_[offset], stored, request.bytes);
  return &data_[offset];
}

std::byte *SharedMemory::accessAsync(Warp &warp, unsigned lane, uint32_t address, uint32_t bytes,
                                     Use use, Completion completion) {
  auto request = [&] { return Request{.bytes = bytes, .use = use}; };
  if (!isInBounds(address, bytes))
    return reportOutOfBounds(warp, lane, address, request());

  const WarpClock &clock = warp.clock();
  const Touch touch{.time = completion.time,
                    .line = warp.line(),
                    .byAsyncProxy = true,
                    .thread = warp.threadInCluster(lane),
                    .signal = completion.signal};
  uint32_t offset = offsetOf(address);
  for (uint32_t done = 0; done < bytes; done += 1U << cellShift_) {
    Cell &cell = cells_[(offset + done) >> cellShift_];
    const Touch &write = cell.write;
    if (write.inFlight || !write.isBefore(clock, lane))
      return reportRace(warp, lane, address, request(), write, "write");
    if (use == Use::Write) {
      for (const Touch &read : cell.reads)
        if (!read.isBefore(clock, lane))
          return reportRace(warp, lane, address, request(), read, "read");
      cell = {.write = touch};
      continue;
    }

    if (write.time == 0) {
      warp.fault(FaultKind::UnwrittenRead, lane,
                 concat(request().describe(), " at ", describePlace(address)));
      return nullptr;
    }
    if (!write.byAsyncProxy &&
        !clock.isFenced(write.signal != 0 ? write.signal : write.thread / kWarpSize, write.time)) {
      warp.fault(FaultKind::MissingFence, lane,
                 concat("no fence.proxy.async lies between this read at ", describePlace(address),
                        " and the write by ", warp.cluster().describeThread(write.thread),
                        " at PTX line ", uint32_t{write.line}));
      return nullptr;
    }
    Touch &latest = cell.reads[0];
    if (latest.signal != touch.signal && !latest.isBefore(clock, lane))
      cell.reads[1] = latest;
    if (latest.signal != touch.signal || latest.time < touch.time)
      latest = touch;
  }
  return &data_[offset];
}

void SharedMemory::setInFlight(uint32_t address, uint32_t bytes) {
  for (uint32_t done = 0; done < bytes; done += 1U << cellShift_)
    cells_[(offsetOf(address) + done) >> cellShift_].write.inFlight = true;
}

void SharedMemory::setLanded(uint32_t address, uint32_t bytes, Completion completion) {
  for (uint32_t done = 0; done < bytes; done += 1U << cellShift_) {
    Touch &write = cells_[(offsetOf(address) + done) >> cellShift_].write;
    write.inFlight = false;
    write.time = completion.time;
    write.signal = completion.signal;
  }
}

unsigned countBankConflicts(const Request &request, LaneMask lanes) {
  // One pass serves 128 bytes: the warp, or a half or quarter of it when the
  // accesses are wide. An aligned access is then wholly in one group of banks.
  unsigned slotBytes = std::max(request.bytes, kBankBytes);
  unsigned slots = kBanks * kBankBytes / slotBytes;
  unsigned shift = std::countr_zero(slotBytes);
  unsigned conflicts = 0;
  for (unsigned first = 0; first < kWarpSize; first += slots) {
    uint32_t served[kBanks][kWarpSize];
    uint8_t depth[kBanks] = {};
    unsigned passes = 1;
    for (unsigned lane : Lanes{lanes & static_cast<LaneMask>(lowBits(slots) << first)}) {
      uint32_t word = (request.addresses[lane] & lowBits(kSharedRankShift)) >> shift;
      unsigned slot = word & (slots - 1);
      uint32_t *end = served[slot] + depth[slot];
      if (std::find(served[slot], end, word) != end)
        continue;
      *end = word;
      passes = std::max<unsigned>(passes, ++depth[slot]);
    }
    conflicts += passes - 1;
  }
  return conflicts;
}

} // namespace nf::sim
