// Built-ins that rearrange elements.
#include "Builtins.h"
#include "Indexing.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace nf::frontend {
namespace {

/// The values of a tuple, or the one value that stands in its place.
ArrayRef<Value> valuesOf(const Argument &argument) {
  const auto *tuple = argument.value.as<Tuple>();
  return tuple ? ArrayRef(tuple->values) : ArrayRef(argument.value);
}

/// The product of `sizes` over that of `divisors`, as a fraction. What cancels is left out, so
/// that a batch size, which may be 0, divides nothing.
std::pair<Size, Size> cancel(ArrayRef<Size> sizes, ArrayRef<Size> divisors) {
  Shape above(sizes), below;
  for (const Size &divisor : divisors) {
    if (auto *same = llvm::find(above, divisor); same != above.end())
      above.erase(same);
    else
      below.push_back(divisor);
  }
  Size numerator = product(above), denominator = 1;
  for (const Size &divisor : below) {
    if (std::optional<Size> quotient = numerator.exactDiv(divisor))
      numerator = *quotient;
    else
      denominator *= divisor;
  }
  return {numerator, denominator};
}

Result<Value> reshape(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  NF_ASSIGN(x, emitter.tensor(call[0]));
  Shape shape;
  for (const Value &value : valuesOf(call[1])) {
    NF_ASSIGN(size, emitter.size({value, call[1].position}, "a size"));
    shape.push_back(size);
  }
  NF_TRY(emitter.checkRank(shape.size(), call[1].position));
  if (llvm::count(shape, Size(-1)) > 1)
    return emitter.error(call[1].position, "only one size can be -1", "write the others out");

  Complaint complaint{.position = call.position,
                      .hint = "the sizes must hold the same number of elements; one may be -1"};
  complaint << StringRef("cannot reshape ") << x.shape() << StringRef(" to ") << ArrayRef(shape);
  Shape given = shape;
  llvm::erase(given, Size(-1));
  for (const Size &size : given)
    NF_TRY(emitter.requireAtLeast(size, 0, complaint));

  if (Size *open = llvm::find(shape, Size(-1)); open != shape.end()) {
    const auto [numerator, denominator] = cancel(x.shape(), given);
    NF_TRY(emitter.requireAtLeast(denominator, 1, complaint));
    *open = floorDiv(numerator, denominator);
    NF_TRY(emitter.checkSize(*open, call.position));
    NF_TRY(emitter.requireEqual(*open * denominator, numerator, complaint));
  } else {
    NF_TRY(emitter.requireEqual(product(shape), product(x.shape()), complaint));
  }
  x.squeezedAt.reset();
  return Value(emitter.reshape(call.position, x, shape));
}

Result<Value> transpose(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  NF_ASSIGN(x, emitter.tensor(call[0]));
  if (call[1].value.isNone())
    return Value(transposed(emitter, call.position, x));
  llvm::SmallVector<int64_t> axes;
  for (const Value &value : valuesOf(call[1])) {
    NF_ASSIGN(axis, emitter.axis({value, call[1].position}, x.shape()));
    axes.push_back(axis);
  }
  if (std::ssize(axes) != x.rank() || std::set(axes.begin(), axes.end()).size() != axes.size())
    return emitter.error(call[1].position,
                         "this must name each axis of " + display(x.shape()) + " once",
                         "list all the axes in their new order, such as (0, 2, 1)");
  return Value(transposed(emitter, call.position, x, axes));
}

/// `part`, with the sizes of `first` on every axis but `axis`.
Result<Tensor> fitBeside(const BuiltinCall &call, const Tensor &first, const Tensor &part,
                         int64_t axis) {
  Complaint complaint{.position = call.position,
                      .hint = "all other axes must match; concat does not broadcast"};
  complaint << StringRef("cannot join ") << first.shape() << StringRef(" and ") << part.shape()
            << " along axis " + std::to_string(axis);
  if (part.rank() != first.rank())
    return call.emitter.error(complaint);
  Shape shape(first.shape());
  shape[axis] = part.shape()[axis];
  for (auto [wanted, found] : llvm::zip_equal(shape, part.shape())) {
    if (!call.emitter.canMatch(wanted, found))
      return call.emitter.error(complaint);
    NF_TRY(call.emitter.requireEqual(wanted, found, complaint));
  }
  return call.emitter.reshape(call.position, part, shape);
}

Result<Value> concat(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  const auto *tuple = call[0].value.as<Tuple>();
  if (!tuple || tuple->values.empty())
    return emitter.expected(call[0], "a tuple of tensors", "write concat((a, b), axis)");
  const bool areMasks = llvm::all_of(tuple->values, [](const Value &value) {
    return value.is<Tensor>() && value.as<Tensor>()->isMask();
  });
  std::vector<Tensor> parts;
  for (const Value &value : tuple->values) {
    const Argument given{value, call[0].position};
    NF_ASSIGN(part, areMasks ? emitter.mask(given) : emitter.floats(given));
    parts.push_back(part);
  }

  const Tensor &first = parts.front();
  NF_ASSIGN(axis, emitter.axis(call[1], first.shape()));
  Shape shape(first.shape());
  shape[axis] = 0;
  llvm::SmallVector<mlir::Value> inputs;
  for (const Tensor &part : parts) {
    NF_ASSIGN(fitted, fitBeside(call, first, part, axis));
    inputs.push_back(fitted.value);
    shape[axis] += part.shape()[axis];
  }
  NF_TRY(emitter.checkSize(shape[axis], call.position));
  const mlir::Value whole =
      emitter.make<ConcatOp>(call.position, typeOf(first.value).withShape(shape),
                             mlir::ValueRange(inputs), static_cast<uint64_t>(axis));
  const bool areAlike = llvm::all_of(parts, [&](const Tensor &part) {
    return part.dtype == first.dtype && part.isCast == first.isCast;
  });
  return Value(areAlike ? first.detached().viewedAs(whole) : Tensor{whole});
}

/// Along a new first axis.
Result<Tensor> stacked(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  if (const auto *list = call[0].value.as<Collected>(); list && !list->isOpen)
    return *list->tensor;
  const auto *tuple = call[0].value.as<Tuple>();
  if (!tuple || tuple->values.empty())
    return emitter.expected(call[0], "tensors to stack",
                            "write stack((a, b)), or stack a list once its loop has ended");
  Tuple rows;
  for (const Value &value : tuple->values) {
    NF_ASSIGN(tensor, emitter.tensor({value, call[0].position}));
    Shape shape(tensor.shape());
    shape.insert(shape.begin(), 1);
    rows.values.emplace_back(emitter.reshape(call.position, tensor, shape));
  }
  const Argument arguments[] = {{std::move(rows), call[0].position}, {Size(0), call.position}};
  NF_ASSIGN(whole, concat({emitter, call.name, call.position, arguments}));
  return *whole.as<Tensor>();
}

Result<Value> stack(const BuiltinCall &call) {
  NF_ASSIGN(whole, stacked(call));
  NF_TRY(call.emitter.checkRank(whole.rank(), call.position));
  NF_ASSIGN(axis, call.emitter.axis(call[1], whole.shape()));
  auto axes = llvm::to_vector(llvm::seq<int64_t>(whole.rank()));
  std::rotate(axes.begin(), axes.begin() + 1, axes.begin() + axis + 1);
  return Value(transposed(call.emitter, call.position, whole, axes));
}

} // namespace

std::vector<Builtin> shapeBuiltins() {
  return {
      {"reshape", {"x", "shape"}, reshape},
      {"transpose", {"x", {"axes", None{}}}, transpose},
      {"concat", {"tensors", {"axis", Size(0)}}, concat},
      {"stack", {"tensors", {"axis", Size(0)}}, stack},
  };
}

} // namespace nf::frontend
