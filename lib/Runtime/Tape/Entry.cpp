#include "Entry.h"

namespace nf::tape {

bool isDense(const TensorView &view) {
  if (!view.extent())
    return false;
  // Follows the axes from the fastest. It allocates nothing, as a replay's writes must not.
  for (int64_t covered = 1; covered < view.elementCount();) {
    int axis = 0;
    while (axis < view.rank && (view.sizes[axis] == 1 || view.strides[axis] != covered))
      ++axis;
    if (axis == view.rank)
      return false;
    covered *= view.sizes[axis];
  }
  return true;
}

TensorView denseLike(const TensorView &view) {
  TensorView dense(static_cast<void *>(nullptr), view.dtype, view.shape());
  const std::vector<int> order = view.form().layout.order;
  uint64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); stride *= view.sizes[*axis++])
    dense.strides[*axis] = static_cast<int64_t>(stride);
  return dense;
}

} // namespace nf::tape
