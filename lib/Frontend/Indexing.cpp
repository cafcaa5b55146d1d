#include "Indexing.h"

#include "Caches.h"
#include "Gather.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace nf::frontend {
namespace {

/// More than any axis holds, and small enough to compute with.
constexpr int64_t kFar = int64_t{1} << 48;

/// The elements `start + i * step` of an axis, for each `i` below `count`.
struct Range {
  Size start, count;
  int64_t step = 1;
};

/// Whether `index` counts from the end. Where that depends on the sizes, it is decided by how the
/// index moves as they grow, and the call is checked against that.
Result<bool> isFromEnd(Emitter &emitter, Position position, const Size &index) {
  if (index.constant() || index.isNonNegative())
    return !index.isNonNegative();
  const bool falls = (kFar - index).isNonNegative() && !(index + kFar).isNonNegative();
  const bool isNegative = falls || (-index).isNonNegative();
  Complaint complaint{position};
  complaint << "the index " + display(index) + " is " << index
            << StringRef(isNegative ? ", and must be negative" : ", and must not be negative");
  NF_TRY(isNegative ? emitter.requireAtLeast(-1, index, complaint)
                    : emitter.requireAtLeast(index, 0, complaint));
  return isNegative;
}

Result<Size> elementOf(Emitter &emitter, const Argument &argument, const Size &length) {
  NF_ASSIGN(index, emitter.size(argument, "an index"));
  NF_ASSIGN(isNegative, isFromEnd(emitter, argument.position, index));
  Complaint complaint{.position = argument.position, .hint = "indices start at 0; the last is -1"};
  complaint << StringRef("index ") << index << StringRef(" is out of range for a length of ")
            << length;
  NF_TRY(emitter.requireAtLeast(length, isNegative ? -index : index + 1, complaint));
  return isNegative ? length + index : index;
}

/// How to read one bound of a slice, as a place counted from the front.
struct Bound {
  Size absent;
  std::optional<Size> atMost, atLeast;

  Result<Size> resolve(Emitter &emitter, const Argument &argument, const Size &length) const {
    if (argument.value.isNone())
      return absent;
    NF_ASSIGN(index, emitter.size(argument, "the bound of a slice"));
    if (std::optional<int64_t> number = index.constant())
      index = std::clamp(*number, -kFar, kFar);
    NF_ASSIGN(isNegative, isFromEnd(emitter, argument.position, index));
    if (isNegative)
      return atLeast ? max(length + index, *atLeast) : length + index;
    if (!emitter.dependsOnPosition(index))
      return atMost ? min(index, *atMost) : index;
    // Cutting the slice short, as NumPy does, would hide a cache or a table that has run out.
    Complaint complaint{.position = argument.position, .hint = "give the axis more room"};
    complaint << "the bound " + display(index) + " is " << index
              << StringRef(", which is out of range for a length of ") << length;
    NF_TRY(emitter.requireAtLeast(atMost.value_or(length), index, complaint));
    return index;
  }
};

Result<Range> rangeOf(Emitter &emitter, Position position, const Slice &slice, const Size &length) {
  Range range;
  if (!slice.bounds[2].isNone()) {
    NF_ASSIGN(step, emitter.integer({slice.bounds[2], position}, "the step of a slice"));
    if (step == 0)
      return emitter.error(position, "the step of a slice cannot be 0", "leave it out for 1");
    range.step = std::clamp(step, -kFar, kFar);
  }
  // A bound that passes the other needs no clamp: the count is then 0.
  const bool isForward = range.step > 0;
  const Bound low{.absent = isForward ? 0 : -1, .atLeast = isForward ? 0 : -1};
  const Bound high{.absent = length + low.absent, .atMost = length + low.absent};
  NF_ASSIGN(start, (isForward ? low : high).resolve(emitter, {slice.bounds[0], position}, length));
  NF_ASSIGN(stop, (isForward ? high : low).resolve(emitter, {slice.bounds[1], position}, length));
  range.count = ceilDiv(isForward ? stop - start : start - stop, std::abs(range.step));
  // A length is never negative, though its formula may not show that.
  if (range.count != length)
    range.count = max(range.count, 0);
  NF_TRY(emitter.checkSize(range.count, position));
  range.start = range.count == 0 ? 0 : start;
  if (range.count == 0 || range.count == 1)
    range.step = 1;
  return range;
}

Result<Value> indexTuple(Emitter &emitter, const Tuple &tuple, const Argument &index) {
  const Size length = std::ssize(tuple.values);
  const auto *slice = index.value.as<Slice>();
  if (!slice) {
    NF_ASSIGN(number, emitter.integer(index, "an index"));
    NF_ASSIGN(element, elementOf(emitter, {Size(number), index.position}, length));
    return tuple.values[*element.constant()];
  }
  Slice known = *slice;
  for (Value &bound : known.bounds) {
    if (bound.isNone())
      continue;
    NF_ASSIGN(number, emitter.integer({bound, index.position}, "the bound of a slice"));
    bound = Size(number);
  }
  NF_ASSIGN(range, rangeOf(emitter, index.position, known, length));
  Tuple result{.isList = tuple.isList};
  for (int64_t i = 0; i < *range.count.constant(); ++i) {
    const int64_t at = *range.start.constant() + i * range.step;
    result.values.push_back(tuple.values[at]);
    result.names.push_back(tuple.names[at]);
  }
  return Value(std::move(result));
}

bool isInt(const Value &value) { return value.is<Tensor>() && value.as<Tensor>()->isInt(); }

/// NumPy takes integers beside an Int tensor for such tensors too. If anything stands between two
/// of them, the axes of the indices come first.
bool arePicksApart(const Value &index) {
  const auto *tuple = index.as<Tuple>();
  const auto picks = [](const Value &value) { return value.is<Size>() || isInt(value); };
  return tuple && llvm::any_of(ArrayRef(tuple->values).drop_until(picks).drop_while(picks), picks);
}

Status checkIndex(const Emitter &emitter, const Argument &index) {
  const Value &value = index.value;
  if (value.isNone() || value.is<Ellipsis>() || value.is<Slice>() || value.is<Size>() ||
      isInt(value))
    return {};
  const auto *tensor = value.as<Tensor>();
  return emitter.expected(
      index, "an integer, a slice, None, '...' or an Int tensor",
      tensor && tensor->isMask() ? "write where(mask, x, 0)"
      : tensor ? "index by an Int parameter or a view of one; arithmetic on it gives floats"
      : value.is<Tuple>() ? "join slices with concat((a, b), axis)"
                          : "use sizes, int parameters and '//'");
}

/// The indices with `...` written out, and a whole slice for each axis that they leave over.
Result<std::vector<Value>> spellOut(const Emitter &emitter, const Tensor &tensor,
                                    const Argument &index) {
  const auto *tuple = index.value.as<Tuple>();
  std::vector<Value> indices = tuple && !tuple->isList ? tuple->values : std::vector{index.value};
  int used = 0;
  for (const Value &value : indices) {
    NF_TRY(checkIndex(emitter, {value, index.position}));
    used += value.is<Slice>() || value.is<Size>() || isInt(value);
  }
  if (llvm::count_if(indices, isInt) > 1)
    return emitter.error(index.position, "an index can have only one Int tensor",
                         "index one axis at a time, as in x[i][:, j], for every pair of them");
  if (used > tensor.rank())
    return emitter.error(index.position,
                         counted(used, "index is", "indices are") + " too many for " +
                             display(tensor.shape()),
                         "give at most one for each axis; None adds an axis");
  const auto isEllipsis = [](const Value &value) { return value.is<Ellipsis>(); };
  if (llvm::count_if(indices, isEllipsis) > 1)
    return emitter.error(index.position, "an index can have only one '...'",
                         "write ':' for a single whole axis");
  auto rest = llvm::find_if(indices, isEllipsis);
  if (rest != indices.end())
    rest = indices.erase(rest);
  indices.insert(rest, tensor.rank() - used, Slice{std::vector<Value>(3)});
  return indices;
}

} // namespace

Result<Window> windowOf(Emitter &emitter, const Tensor &tensor, const Argument &index) {
  NF_ASSIGN(indices, spellOut(emitter, tensor, index));
  Window window;
  auto &[starts, counts, steps, shape, pick] = window;
  for (const Value &value : indices) {
    if (value.isNone()) {
      shape.push_back(1);
      continue;
    }
    const Size &length = tensor.shape()[starts.size()];
    Range range{.count = 1};
    if (const auto *slice = value.as<Slice>()) {
      NF_ASSIGN(sliced, rangeOf(emitter, index.position, *slice, length));
      range = sliced;
      shape.push_back(range.count);
    } else if (const auto *picks = value.as<Tensor>()) {
      pick = {*picks, std::ssize(shape), arePicksApart(index.value) ? 0 : std::ssize(shape)};
      shape.push_back(range.count = length);
    } else {
      NF_ASSIGN(element, elementOf(emitter, {value, index.position}, length));
      range.start = element;
    }
    starts.push_back(range.start);
    counts.push_back(range.count);
    steps.push_back(range.step);
  }
  return window;
}

Tensor view(Emitter &emitter, Position position, const Tensor &tensor, const Window &window) {
  const mlir::Value part =
      emitter.make<SliceOp>(position, typeOf(tensor.value).withShape(window.counts), tensor.value,
                            ArrayRef(window.starts), ArrayRef(window.steps));
  Tensor result = emitter.reshape(position, tensor.viewedAs(part), window.shape);
  result.squeezedAt.reset();
  return result;
}

Result<Value> subscript(Emitter &emitter, Position position, const Argument &object,
                        const Argument &index) {
  if (const auto *tuple = object.value.as<Tuple>())
    return indexTuple(emitter, *tuple, index);
  if (object.value.is<Tensor>()) {
    const Tensor &given = *object.value.as<Tensor>();
    NF_ASSIGN(tensor, given.isCache() ? wholeCache(given) : emitter.tensor(object));
    NF_ASSIGN(window, windowOf(emitter, tensor, index));
    NF_TRY(emitter.checkRank(window.shape.size(), position));
    NF_ASSIGN(source,
              given.isCache() ? rowsSoFar(emitter, position, *given.link->state, window) : tensor);
    const Tensor part = view(emitter, position, source, window);
    return window.pick ? gather(emitter, position, part, *window.pick) : Value(part);
  }
  return emitter.expected(object, "a tensor or a tuple to index",
                          object.value.isNone() ? "test for it first, with 'if w is not None:'"
                                                : "a number broadcasts as it is");
}

Result<Value> attribute(Emitter &emitter, const Argument &object, const ast::Word &name) {
  const auto *tensor = object.value.as<Tensor>();
  if (!tensor)
    return emitter.error(name.position, object.value.describe() + " has no ." + name.text,
                         object.value.isNone() ? "test for it first, with 'if w is not None:'"
                                               : "only a tensor has attributes");
  if (name.text == "T") {
    NF_ASSIGN(present, emitter.tensor(object));
    return Value(transposed(emitter, name.position, present));
  }
  if (name.text == "ndim")
    return Value(Size(tensor->rank()));
  if (name.text == "dtype") {
    const DType type = tensor->isMask() ? DType::Bool : tensor->dtype.value_or(emitter.storageType);
    return Value(ElementType{std::string(nameOf(type))});
  }
  return Value(Tuple{.values = {tensor->shape().begin(), tensor->shape().end()},
                     .names = std::vector<StringRef>(tensor->rank())});
}

Tensor transposed(Emitter &emitter, Position position, const Tensor &tensor,
                  ArrayRef<int64_t> axes) {
  Shape shape;
  for (int64_t axis : axes)
    shape.push_back(tensor.shape()[axis]);
  return tensor.viewedAs(emitter.make<TransposeOp>(position, typeOf(tensor.value).withShape(shape),
                                                   tensor.value, axes));
}

Tensor transposed(Emitter &emitter, Position position, const Tensor &tensor) {
  const auto axes = llvm::to_vector(llvm::reverse(llvm::seq<int64_t>(tensor.rank())));
  return transposed(emitter, position, tensor, axes);
}

} // namespace nf::frontend
