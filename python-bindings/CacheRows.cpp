#include "CacheRows.h"

#include <algorithm>
#include <cstdlib>

namespace nf::python {
namespace {

intptr_t lowestAddressOf(const TensorView &view) {
  return reinterpret_cast<intptr_t>(view.data) + view.extent().value_or(TensorView::Extent()).begin;
}

/// Exact, since the caches of several layers may be interleaved in one array.
bool startsInside(const TensorView &part, const TensorView &whole) {
  int64_t rest = lowestAddressOf(part) - lowestAddressOf(whole);
  if (rest < 0 || part.elementCount() == 0 || whole.elementCount() == 0)
    return false;
  std::array<std::pair<int64_t, int64_t>, kMaxRank> axes = {};
  for (int axis = 0; axis < whole.rank; ++axis)
    axes[axis] = {std::abs(whole.strides[axis]) * byteWidth(whole.dtype), whole.sizes[axis]};
  std::ranges::sort(axes, std::greater());
  for (auto [stride, size] : axes)
    if (stride != 0)
      rest -= std::min(rest / stride, size - 1) * stride;
  return rest == 0;
}

} // namespace

std::list<CacheRows::Watched> &CacheRows::watched() {
  static auto *all = new std::list<Watched>;
  return *all;
}

CacheRows::CacheRows(const TensorView &cache, int64_t end)
    : cache_(std::ranges::find_if(watched(), [&](const Watched &known) {
        return known.cache.data == cache.data && known.cache.isLaidOutAs(cache);
      })) {
  if (cache_ == watched().end())
    cache_ = watched().insert(cache_, {cache});
  entry_ = cache_->byEnd.emplace(end, this);
}

CacheRows::~CacheRows() {
  cache_->byEnd.erase(entry_);
  if (cache_->byEnd.empty())
    watched().erase(cache_);
}

void CacheRows::noteWrite(const TensorView &tensor, int64_t firstRow) {
  for (auto &[cache, byEnd] : watched())
    if (startsInside(tensor, cache) || startsInside(cache, tensor))
      for (auto entry = byEnd.upper_bound(firstRow); entry != byEnd.end(); ++entry)
        entry->second->isOverwritten_ = true;
}

} // namespace nf::python
