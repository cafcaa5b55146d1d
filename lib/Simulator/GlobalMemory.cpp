#include "GlobalMemory.h"

#include "Message.h"
#include "Module.h"
#include "Warp.h"

#include <algorithm>
#include <atomic>

namespace nf::sim {
namespace {

constexpr uint64_t kSectorBytes = 32;
/// Kept free after an allocation, so that an overrun does not reach the next.
constexpr uint64_t kRedZoneBytes = 256;

} // namespace

std::string Request::describe() const {
  constexpr const char *kUses[] = {"a read", "a write", "an atomic update"};
  return concat(kUses[static_cast<int>(use)], " of ", bytes, bytes == 1 ? " byte" : " bytes");
}

std::shared_ptr<Range> Range::borrow(Extent extent, Access access, std::string name) {
  auto range = std::make_shared<Range>();
  range->extent_ = extent;
  range->access_ = access;
  range->name_ = std::move(name);
  if (access != Access::Unwritten)
    return range;
  range->written_.reset(
      static_cast<uint64_t *>(std::calloc(extent.bytes / 64 + 1, sizeof(uint64_t))));
  return range->written_ ? range : nullptr;
}

std::shared_ptr<Range> Range::allocate(uint64_t bytes, uint64_t alignment, Access access,
                                       std::string name) {
  alignment = std::max(alignment, kRedZoneBytes);
  uint64_t padded = alignUp(bytes + kRedZoneBytes, alignment);
  std::unique_ptr<void, Free> storage(padded > bytes ? std::aligned_alloc(alignment, padded)
                                                     : nullptr);
  if (!storage)
    return nullptr;
  std::shared_ptr<Range> range =
      borrow({reinterpret_cast<uint64_t>(storage.get()), bytes}, access, std::move(name));
  if (range)
    range->storage_ = std::move(storage);
  return range;
}

// The words are atomic because launches on several threads may share a range.
template <typename Visit>
void Range::forEachWord(Extent part, Visit visit) const {
  uint64_t end = std::min(part.end(), extent_.end()) - extent_.begin;
  for (uint64_t at = std::max(part.begin, extent_.begin) - extent_.begin; at < end;) {
    uint64_t count = std::min(64 - at % 64, end - at);
    visit(std::atomic_ref(written_.get()[at / 64]), lowBits(count) << at % 64);
    at += count;
  }
}

bool Range::isWritten(Extent part) const {
  uint64_t missing = 0;
  if (written_)
    forEachWord(part, [&](auto word, uint64_t bits) {
      missing |= bits & ~word.load(std::memory_order_relaxed);
    });
  return missing == 0;
}

void Range::markWritten(Extent part) {
  if (!written_ || !extent_.overlaps(part))
    return;
  forEachWord(part, [](auto word, uint64_t bits) {
    if (bits == lowBits(64))
      word.store(bits, std::memory_order_relaxed);
    else
      word.fetch_or(bits, std::memory_order_relaxed);
  });
}

uint64_t Range::unwrittenBytes() const {
  uint64_t count = 0;
  if (written_)
    forEachWord(extent_, [&](auto word, uint64_t bits) {
      count += std::popcount(bits & ~word.load(std::memory_order_relaxed));
    });
  return count;
}

uint64_t RangeTable::add(Entry entry) {
  std::scoped_lock lock(mutex_);
  entries_[nextId_] = std::move(entry);
  return nextId_++;
}

void RangeTable::remove(uint64_t id) {
  std::scoped_lock lock(mutex_);
  entries_.erase(id);
}

void RangeTable::removeContext(uint64_t context) {
  std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [&](const auto &item) { return item.second.context == context; });
}

std::shared_ptr<Range> RangeTable::find(uint64_t id) const {
  std::scoped_lock lock(mutex_);
  auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : found->second.range;
}

std::vector<std::pair<uint64_t, RangeTable::Entry>> RangeTable::overlapping(Extent extent) const {
  std::scoped_lock lock(mutex_);
  std::vector<std::pair<uint64_t, Entry>> found;
  for (const auto &[id, entry] : entries_)
    if (entry.range->extent().overlaps(extent))
      found.emplace_back(id, entry);
  return found;
}

GlobalMemory::GlobalMemory(const RangeTable &table, uint64_t context, const Module &module)
    : table_(table), context_(context) {
  for (const auto &[name, range] : module.tables())
    known_.push_back({range, {}});
}

GlobalMemory::Known *GlobalMemory::findAllowing(Extent span, const Request &request) {
  for (Known &known : known_) {
    const Range &range = *known.range;
    if (range.extent().contains(span.begin, span.bytes) &&
        (!request.writes() || range.isWritable()) && (!request.reads() || range.isWritten(span)))
      return &known;
  }
  return nullptr;
}

void GlobalMemory::learnAround(Extent extent) {
  for (const auto &[id, entry] : table_.overlapping(extent)) {
    bool visible = entry.context == RangeTable::kEveryContext || entry.context == context_;
    if (!visible || std::ranges::find(known_, entry.range, &Known::range) != known_.end())
      continue;
    known_.push_back({entry.range, {}});
    // A write must mark every range that holds its bytes.
    learnAround(entry.range->extent());
  }
}

GlobalMemory::Known *GlobalMemory::findOrLearn(Extent span, const Request &request) {
  if (Known *known = findAllowing(span, request))
    return known;
  learnAround(span);
  return findAllowing(span, request);
}

bool GlobalMemory::accessSpan(Extent span, const Request &request, bool counted) {
  Known *owner = findOrLearn(span, request);
  if (!owner)
    return false;
  if (request.writes())
    for (Known &known : known_)
      known.range->markWritten(span);
  if (notedRange_ && request.writes() &&
      (notedRange_->empty() || *notedRange_ == owner->range->name()))
    notedWrites_.push_back(span);
  if (!counted)
    return true;

  uint64_t first = std::max(span.begin / kSectorBytes, nextSector_);
  nextSector_ = (span.end() - 1) / kSectorBytes + 1;
  if (request.reads()) {
    owner->traffic.bytesRead += span.bytes;
    owner->traffic.sectorsRead += nextSector_ - first;
  }
  if (request.writes()) {
    owner->traffic.bytesWritten += span.bytes;
    owner->traffic.sectorsWritten += nextSector_ - first;
  }
  return true;
}

bool GlobalMemory::access(Warp &warp, const Request &request, bool counted) {
  std::array<uint64_t, kWarpSize> sorted;
  uint64_t *end = sorted.data();
  for (unsigned lane : Lanes{request.lanes})
    *end++ = request.addresses[lane];
  if (!std::is_sorted(sorted.data(), end))
    std::sort(sorted.data(), end);

  // Neighbouring lanes are checked together, as one span of bytes.
  nextSector_ = 0;
  for (const uint64_t *next = sorted.data(); next != end;) {
    uint64_t begin = *next, last = begin;
    for (; next != end && *next - last <= request.bytes; ++next)
      last = *next;
    Extent span{begin, last - begin + request.bytes};
    if (accessSpan(span, request, counted))
      continue;
    // The span may cross from one range to the next.
    for (uint64_t offset = 0; offset < span.bytes; offset += request.bytes) {
      if (!accessSpan({begin + offset, request.bytes}, request, counted)) {
        explain(warp, request, begin + offset);
        return false;
      }
    }
  }
  return true;
}

void GlobalMemory::explain(Warp &warp, const Request &request, uint64_t address) {
  unsigned culprit = 0;
  for (unsigned lane : Lanes{request.lanes}) {
    culprit = lane;
    if (request.addresses[lane] == address)
      break;
  }
  auto distance = [&](const Known &known) -> uint64_t {
    const Extent &extent = known.range->extent();
    if (extent.contains(address, request.bytes))
      return known.range->isWritable() ? 0 : 1;
    return 2 + (address < extent.begin ? extent.begin - address
                                       : address + request.bytes - extent.end());
  };
  constexpr uint64_t kNear = 1 << 20;
  learnAround({std::max(address, kNear) - kNear, 2 * kNear});
  auto nearest = std::ranges::min_element(known_, {}, distance);
  if (nearest == known_.end() || distance(*nearest) > kNear) {
    warp.fault(
        FaultKind::OutOfBounds, culprit,
        concat(request.describe(), " at ", Hex{address}, ", which is not memory of this device"));
    return;
  }

  const Range &range = *nearest->range;
  std::string what =
      concat(request.describe(), " at offset ",
             static_cast<int64_t>(address - range.extent().begin), " of '", range.name(), "'");
  if (!range.extent().contains(address, request.bytes))
    warp.fault(FaultKind::OutOfBounds, culprit,
               concat(what, ", which has ", range.extent().bytes, " bytes"));
  else if (request.writes() && !range.isWritable())
    warp.fault(FaultKind::ReadOnlyWrite, culprit, what);
  else
    warp.fault(FaultKind::UnwrittenRead, culprit, what);
}

void GlobalMemory::corruptNotedWrites() {
  std::ranges::sort(notedWrites_, {}, &Extent::begin);
  uint64_t next = 0; // A byte that was written twice is flipped once.
  for (const Extent &span : notedWrites_)
    for (next = std::max(next, span.begin); next < span.end(); ++next)
      *hostPointer(next) ^= std::byte{0x40};
}

void GlobalMemory::report(LaunchCounts &counts) const {
  for (const auto &[range, traffic] : known_) {
    if (traffic.bytes() == 0)
      continue;
    counts.global += traffic;
    counts.ranges.push_back({range->name(), hostPointer(range->extent().begin), traffic});
  }
}

} // namespace nf::sim
