#include "Value.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

namespace nf::frontend {

Tensor Tensor::viewedAs(mlir::Value view) const {
  Tensor result{
      .value = view, .dtype = dtype, .isCast = isCast, .squeezedAt = squeezedAt, .link = link};
  if (link && view != value)
    result.link->isWhole = false;
  return result;
}

Tensor Tensor::detached() const {
  Tensor copy = *this;
  copy.link.reset();
  return copy;
}

Value Value::of(const Literal &literal) {
  if (const auto *flag = std::get_if<bool>(&literal))
    return *flag;
  if (const auto *integer = std::get_if<int64_t>(&literal))
    return Size(*integer);
  if (const auto *number = std::get_if<double>(&literal))
    return *number;
  return None{};
}

std::optional<Size> Value::integer() const {
  if (const auto *flag = as<bool>())
    return Size(*flag ? 1 : 0);
  if (const auto *size = as<Size>())
    return *size;
  return std::nullopt;
}

std::optional<double> Value::number() const {
  if (const auto *number = as<double>())
    return *number;
  if (std::optional<Size> size = integer(); size && size->constant())
    return static_cast<double>(*size->constant());
  return std::nullopt;
}

std::string Value::describe() const {
  if (const auto *flag = as<bool>())
    return *flag ? "True" : "False";
  if (const auto *size = as<Size>())
    return "the integer " + display(*size);
  if (const auto *number = as<double>())
    return "the float " + llvm::formatv("{0}", llvm::format("%g", *number)).str();
  if (const auto *type = as<ElementType>())
    return "the type " + type->name;
  if (const auto *tuple = as<Tuple>())
    return (tuple->isList ? "a list of " : "a tuple of ") +
           counted(tuple->values.size(), "value", "values");
  if (const auto *tensor = as<Tensor>()) {
    if (tensor->isMask())
      return tensor->rank() == 0 ? "a run-time condition" : "a mask " + display(tensor->shape());
    if (tensor->isInt() || tensor->isCache())
      return (tensor->isInt() ? "an Int tensor " : "a Cache ") + display(tensor->shape());
    return tensor->rank() == 0 ? "a run-time number" : "a tensor " + display(tensor->shape());
  }
  if (is<std::string>())
    return "a string";
  if (is<Seed>())
    return "a seed";
  if (is<Zipped>())
    return "a zip of tensors";
  if (is<Collected>())
    return "a list that only stack() can read";
  if (is<Slice>())
    return "a slice";
  return is<Ellipsis>() ? "'...'" : "None";
}

Size restSymbol(int axis) { return Size::symbol("rest." + std::to_string(axis)); }

std::string display(const Size &size) {
  constexpr llvm::StringLiteral kRest = "rest.";
  std::string text = size.str();
  for (size_t at = 0; (at = text.find(kRest, at)) != std::string::npos;)
    text.replace(at, kRest.size() + 1, std::string("...[") + text[at + kRest.size()] + "]");
  return text;
}

std::string display(llvm::ArrayRef<Size> shape) {
  auto sizes = llvm::map_range(shape, [](const Size &size) { return display(size); });
  return "[" + llvm::join(sizes, ", ") + "]";
}

} // namespace nf::frontend
