#include "Arrays.h"

#include <cmath>
#include <numeric>

namespace nf::reference {
namespace {

/// Goes through a shape in row-major order, and gives each element's place in another tensor.
struct Cursor {
  std::vector<int64_t> shape, strides;
  int64_t offset = 0;
  std::vector<int64_t> index = std::vector<int64_t>(shape.size());

  int64_t next() {
    const int64_t current = offset;
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis])
        break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
    return current;
  }
};

/// Over `shape`, into a dense tensor of shape `inner` that repeats along its axes of size 1.
Cursor cursorInto(Integers inner, Integers shape) {
  Cursor cursor{shape.vec(), std::vector<int64_t>(shape.size())};
  for (size_t axis = 0; axis < inner.size(); ++axis)
    cursor.strides[axis] = inner[axis] == 1 ? 0 : countOf(inner.drop_front(axis + 1));
  return cursor;
}

std::optional<Cursor> windowInto(Integers whole, Integers shape, Integers starts, Integers steps) {
  Cursor cursor = cursorInto(whole, shape);
  for (size_t axis = 0; axis < shape.size() && countOf(shape) > 0; ++axis) {
    const int64_t first = starts[axis], last = first + (shape[axis] - 1) * steps[axis];
    if (std::min(first, last) < 0 || std::max(first, last) >= whole[axis])
      return std::nullopt;
    cursor.offset += first * cursor.strides[axis];
    cursor.strides[axis] *= shape[axis] == 1 ? 0 : steps[axis];
  }
  return cursor;
}

Array gather(const Array &input, Cursor cursor) {
  Array result = filled(cursor.shape, 0);
  for (double &value : result.values)
    value = input.values[cursor.next()];
  return result;
}

std::optional<int64_t> placeOf(double index, int64_t length) {
  const double place = index < 0 ? index + static_cast<double>(length) : index;
  return place >= 0 && place < static_cast<double>(length)
             ? std::optional(static_cast<int64_t>(place))
             : std::nullopt;
}

} // namespace

int64_t countOf(Integers shape) {
  if (llvm::is_contained(shape, 0))
    return 0;
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

Array filled(Integers shape, double value) {
  return {shape.vec(), std::vector<double>(countOf(shape), value)};
}

Array map(const ScalarFunction &function, llvm::ArrayRef<const Array *> operands) {
  std::vector<int64_t> shape;
  for (const Array *operand : operands) {
    shape.resize(std::max(shape.size(), operand->shape.size()), 1);
    for (auto [size, own] : llvm::zip(shape, operand->shape))
      size = own == 1 ? size : own;
  }
  std::vector<Cursor> cursors;
  for (const Array *operand : operands)
    cursors.push_back(cursorInto(operand->shape, shape));

  Array result = filled(shape, 0);
  for (double &value : result.values) {
    double inputs[3] = {};
    for (size_t i = 0; i < operands.size(); ++i)
      inputs[i] = operands[i]->values[cursors[i].next()];
    value = function(inputs[0], inputs[1], inputs[2]);
  }
  return result;
}

Array reduce(ReduceKind kind, const Array &input, Integers axes) {
  std::vector<int64_t> shape = input.shape;
  for (int64_t axis : axes)
    shape[axis] = 1;
  Cursor cursor = cursorInto(shape, input.shape);
  if (kind == ReduceKind::Sum) {
    // Wider than f64, so that a long sum is a fair judge of a blocked one.
    std::vector<long double> sums(countOf(shape));
    for (double value : input.values)
      sums[cursor.next()] += value;
    return {shape, {sums.begin(), sums.end()}};
  }
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Array result = filled(shape, kind == ReduceKind::Max ? -kInfinity : kInfinity);
  for (double value : input.values) {
    double &best = result.values[cursor.next()];
    best = kind == ReduceKind::Max ? maximum(best, value) : minimum(best, value);
  }
  return result;
}

Array dot(const Array &lhs, const Array &rhs, Integers shape, Integers axes) {
  std::vector<int64_t> domain = shape.vec();
  for (int64_t axis : axes)
    domain[axis] = lhs.shape[axis];
  Cursor left = cursorInto(lhs.shape, domain), right = cursorInto(rhs.shape, domain),
         result = cursorInto(shape, domain);
  std::vector<long double> sums(countOf(shape));
  for (int64_t remaining = countOf(domain); remaining > 0; --remaining)
    sums[result.next()] += lhs.values[left.next()] * rhs.values[right.next()];
  return {shape.vec(), {sums.begin(), sums.end()}};
}

Array broadcast(const Array &input, Integers shape) {
  return gather(input, cursorInto(input.shape, shape));
}

Array transpose(const Array &input, Integers axes) {
  const Cursor plain = cursorInto(input.shape, input.shape);
  Cursor permuted = plain;
  for (auto [to, from] : llvm::enumerate(axes)) {
    permuted.shape[to] = plain.shape[from];
    permuted.strides[to] = plain.strides[from];
  }
  return gather(input, permuted);
}

Array pick(const Array &table, const Array &indices, Integers shape, size_t axis) {
  Cursor from = cursorInto(table.shape, shape), at = cursorInto(indices.shape, shape);
  const int64_t pitch = std::exchange(from.strides[axis], 0);
  Array result = filled(shape, 0);
  for (double &value : result.values) {
    const int64_t first = from.next();
    const std::optional<int64_t> place = placeOf(indices.values[at.next()], table.shape[axis]);
    value = place ? table.values[first + *place * pitch] : NAN;
  }
  return result;
}

Array scatter(const Array &values, const Array &indices, Integers shape, size_t axis) {
  Cursor to = cursorInto(shape, values.shape), at = cursorInto(indices.shape, values.shape);
  const int64_t pitch = std::exchange(to.strides[axis], 0);
  std::vector<long double> sums(countOf(shape));
  for (double value : values.values) {
    const std::optional<int64_t> place = placeOf(indices.values[at.next()], shape[axis]);
    if (!place)
      return filled(shape, NAN);
    sums[to.next() + *place * pitch] += value;
  }
  return {shape.vec(), {sums.begin(), sums.end()}};
}

std::optional<Array> slice(const Array &input, Integers shape, Integers starts, Integers steps) {
  const std::optional<Cursor> window = windowInto(input.shape, shape, starts, steps);
  return window ? std::optional(gather(input, *window)) : std::nullopt;
}

std::optional<Array> insert(const Array &input, Array base, Integers starts) {
  std::optional<Cursor> window =
      windowInto(base.shape, input.shape, starts, std::vector<int64_t>(starts.size(), 1));
  if (!window)
    return std::nullopt;
  for (double value : input.values)
    base.values[window->next()] = value;
  return base;
}

} // namespace nf::reference
