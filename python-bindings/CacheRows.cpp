#include "CacheRows.h"

#include <algorithm>
#include <cstdlib>

namespace nf::python {
namespace {

intptr_t lowestAddressOf(const TensorView &view) {
  return reinterpret_cast<intptr_t>(view.data) + view.extent().value_or(TensorView::Extent()).begin;
}

using Index = std::array<int64_t, kMaxRank>;

/// Where in `whole` the lowest address of `part` lies, counted from low addresses. Exact, since the
/// caches of several layers may be interleaved in one array.
std::optional<Index> startIn(const TensorView &whole, const TensorView &part) {
  int64_t rest = lowestAddressOf(part) - lowestAddressOf(whole);
  if (rest < 0 || part.elementCount() == 0 || whole.elementCount() == 0)
    return std::nullopt;
  std::array<std::pair<int64_t, int>, kMaxRank> axes = {};
  for (int axis = 0; axis < whole.rank; ++axis)
    axes[axis] = {std::abs(whole.strides[axis]) * byteWidth(whole.dtype), axis};
  std::ranges::sort(axes, std::greater());
  Index index = {};
  for (auto [stride, axis] : axes)
    if (stride != 0) {
      index[axis] = std::min(rest / stride, whole.sizes[axis] - 1);
      rest -= index[axis] * stride;
    }
  return rest == 0 ? std::optional(index) : std::nullopt;
}

/// Whether `part`, from `start` on, is a box in `whole` whose rows run as those of `whole` do.
bool isBoxIn(const TensorView &whole, int64_t wholeRows, const Index &start, const TensorView &part,
             int64_t partRows) {
  if (whole.dtype != part.dtype || whole.strides[wholeRows] != part.strides[partRows])
    return false;
  for (int own = 0; own < part.rank; ++own) {
    bool fits = part.sizes[own] == 1;
    for (int axis = 0; axis < whole.rank; ++axis)
      fits |= (axis == wholeRows) == (own == partRows) &&
              whole.strides[axis] == part.strides[own] &&
              start[axis] + part.sizes[own] <= whole.sizes[axis];
    if (!fits)
      return false;
  }
  return true;
}

/// The row of `whole` that is the first of `part`; nothing unless their rows correspond.
std::optional<int64_t> rowIn(const TensorView &whole, int64_t wholeRows, const Index &start,
                             const TensorView &part, int64_t partRows) {
  if (wholeRows < 0 || partRows < 0 || !isBoxIn(whole, wholeRows, start, part, partRows))
    return std::nullopt;
  return whole.strides[wholeRows] >= 0
             ? start[wholeRows]
             : whole.sizes[wholeRows] - part.sizes[partRows] - start[wholeRows];
}

} // namespace

std::list<CacheRows::Watched> &CacheRows::watched() {
  static auto *all = new std::list<Watched>;
  return *all;
}

CacheRows::CacheRows(const TensorView &cache, int64_t axis, int64_t end)
    : cache_(std::ranges::find_if(watched(), [&](const Watched &known) {
        return known.cache.data == cache.data && known.cache.isLaidOutAs(cache) &&
               known.axis == axis;
      })) {
  if (cache_ == watched().end())
    cache_ = watched().insert(cache_, {cache, axis});
  entry_ = cache_->byEnd.emplace(end, this);
}

CacheRows::~CacheRows() {
  cache_->byEnd.erase(entry_);
  if (cache_->byEnd.empty())
    watched().erase(cache_);
}

void CacheRows::noteAppend(const TensorView &tensor, int64_t axis, int64_t firstRow) {
  for (auto &[cache, ownAxis, byEnd] : watched()) {
    const std::optional<Index> inside = startIn(cache, tensor), around = startIn(tensor, cache);
    if (!inside && !around)
      continue;
    int64_t first = 0; // Through any other view, such as a reshape, any row may have been written.
    if (auto row = inside ? rowIn(cache, ownAxis, *inside, tensor, axis) : std::nullopt)
      first = firstRow + *row;
    else if (auto own = around ? rowIn(tensor, axis, *around, cache, ownAxis) : std::nullopt)
      first = firstRow - *own;
    for (auto entry = byEnd.upper_bound(first); entry != byEnd.end(); ++entry)
      entry->second->isOverwritten_ = true;
  }
}

} // namespace nf::python
