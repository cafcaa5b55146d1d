#include "normfuse/Runtime/TensorView.h"

#include <algorithm>
#include <cstdlib>

namespace nf {
namespace {

/// Far past any address space, and small enough that sums of offsets cannot overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 58;

bool isEmpty(const TensorView &view) { return std::ranges::count(view.shape(), 0) != 0; }

} // namespace

void TensorView::setShape(std::span<const int64_t> newSizes, std::span<const int64_t> newStrides) {
  rank = static_cast<int>(std::min<size_t>(newSizes.size(), kMaxRank + 1));
  if (!newStrides.empty() && newStrides.size() != newSizes.size())
    rank = -1;
  if (rank > kMaxRank)
    return;
  uint64_t dense = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    sizes[axis] = newSizes[axis];
    strides[axis] = newStrides.empty() ? static_cast<int64_t>(dense) : newStrides[axis];
    dense *= static_cast<uint64_t>(sizes[axis]);
  }
}

int64_t TensorView::elementCount() const {
  uint64_t count = 1;
  for (int64_t size : shape())
    count *= static_cast<uint64_t>(size);
  return static_cast<int64_t>(count);
}

std::optional<TensorView::Extent> TensorView::extent() const {
  if (rank < 0 || rank > kMaxRank || std::ranges::any_of(shape(), [](int64_t n) { return n < 0; }))
    return std::nullopt;
  if (isEmpty(*this))
    return Extent{};
  int64_t width = byteWidth(dtype), denseBytes = width;
  Extent extent{0, width};
  for (int axis = 0; axis < rank; ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(denseBytes, sizes[axis], &denseBytes) || denseBytes > kMaxBytes ||
        __builtin_mul_overflow((sizes[axis] - 1) * width, strides[axis], &reach) ||
        reach > kMaxBytes || reach < -kMaxBytes)
      return std::nullopt;
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

bool TensorView::isLaidOutAs(const TensorView &other) const {
  if (dtype != other.dtype || !std::ranges::equal(shape(), other.shape()))
    return false;
  for (int axis = 0; axis < rank; ++axis)
    if (sizes[axis] != 1 && strides[axis] != other.strides[axis])
      return isEmpty(*this);
  return true;
}

bool TensorView::mayOverlapItself() const {
  if (isEmpty(*this))
    return false;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int axis = 0; axis < rank; ++axis)
    if (sizes[axis] > 1)
      axes.emplace_back(std::abs(strides[axis]), sizes[axis]);
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (auto [stride, size] : axes) {
    if (stride <= reach)
      return true;
    reach += stride * (size - 1);
  }
  return false;
}

std::string TensorView::str() const {
  std::string text;
  for (int64_t size : shape())
    text += std::to_string(size) + "x";
  return text.append(nameOf(dtype));
}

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

Argument Argument::of(const Literal &literal) {
  return std::visit(
      []<typename T>(T value) -> Argument {
        if constexpr (std::is_same_v<T, std::monostate>)
          return std::nullopt;
        else
          return value;
      },
      literal);
}

Argument Argument::passedTo(const Parameter &parameter) const {
  if (kind == Kind::Int && parameter.kind == Parameter::Kind::Float)
    return static_cast<double>(integer);
  Argument passed = *this;
  if (kind == Kind::Int && parameter.isRuntimeInt())
    passed.kind = Kind::RuntimeInt;
  return passed;
}

ArgumentForm Argument::form() const {
  switch (kind) {
  case Kind::None:
    break;
  case Kind::Tensor:
    return tensor.form();
  case Kind::Float:
    return RuntimeFloat{};
  case Kind::Int:
    return integer;
  case Kind::Bool:
    return integer != 0;
  case Kind::RuntimeInt:
    return RuntimeInt{};
  }
  return {};
}

ParameterSet floatTensorsOf(std::span<const Argument> arguments) {
  ParameterSet set = 0;
  for (size_t i = 0; i < std::min(arguments.size(), kMaxParameters); ++i)
    if (arguments[i].isTensor() && isFloat(arguments[i].tensor.dtype))
      set |= only(i);
  return set;
}

} // namespace nf
