#include "Pool.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace nf::tape {
namespace {

constexpr size_t kGranule = 256;

size_t paddedBytes(const Lifetime &buffer) {
  return (buffer.bytes + kGranule - 1) / kGranule * kGranule;
}

/// A best-fit allocator of offsets.
class Heap {
public:
  size_t take(size_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap)
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second))
        best = gap;
    if (best == gaps_.end()) {
      top_ += bytes;
      peak_ = std::max(peak_, top_);
      return top_ - bytes;
    }
    auto [offset, length] = *best;
    gaps_.erase(best);
    if (length > bytes)
      gaps_[offset + bytes] = length - bytes;
    return offset;
  }

  void give(size_t offset, size_t bytes) {
    auto next = gaps_.lower_bound(offset);
    if (next != gaps_.end() && next->first == offset + bytes) {
      bytes += next->second;
      next = gaps_.erase(next);
    }
    if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
      offset = std::prev(next)->first;
      bytes += std::prev(next)->second;
      gaps_.erase(offset);
    }
    if (offset + bytes == top_)
      top_ = offset;
    else
      gaps_[offset] = bytes;
  }

  size_t peak() const { return peak_; }

private:
  std::map<size_t, size_t> gaps_; // Lengths, by offset.
  size_t top_ = 0, peak_ = 0;
};

} // namespace

Placement place(std::span<const Lifetime> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  // Those that live longest go lowest, so that what is freed first lies together.
  std::ranges::sort(order, {}, [&](size_t index) {
    return std::tuple(buffers[index].first, ~buffers[index].last, index);
  });

  Heap heap;
  std::vector<size_t> offsets(buffers.size());
  std::multimap<size_t, size_t> live; // By last entry.
  for (size_t index : order) {
    const Lifetime &buffer = buffers[index];
    if (buffer.bytes == 0)
      continue;
    for (auto dead = live.begin(); dead != live.end() && dead->first < buffer.first;
         dead = live.erase(dead))
      heap.give(offsets[dead->second], paddedBytes(buffers[dead->second]));
    offsets[index] = heap.take(paddedBytes(buffer));
    live.emplace(buffer.last, index);
  }
  return {std::move(offsets), heap.peak()};
}

} // namespace nf::tape
