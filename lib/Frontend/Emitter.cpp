#include "Emitter.h"

#include "Limits.h"
#include "Seeds.h"

using llvm::ArrayRef;
using llvm::StringRef;
using llvm::Twine;

namespace nf::frontend {

static bool isProvablyPositive(const Size &size) { return (size - 1).isNonNegative(); }

Status Emitter::expected(const Argument &found, const Twine &what, const Twine &hint) const {
  return error(found.position, "expected " + what + ", found " + found.value.describe(), hint);
}

Status Emitter::checkOutsideLoop(Position position, const Twine &what, const Twine &hint) const {
  return isInLoop_ ? error(position, what + " cannot be in a loop along a tensor", hint) : Status();
}

mlir::Location Emitter::locate(Position position) {
  if (position.text != &source)
    position = callSite;
  return mlir::FileLineColLoc::get(builder_.getContext(), source.fileName(), position.line,
                                   position.column);
}

mlir::Value Emitter::constant(Position position, double number) {
  return make<ConstantOp>(position, number, typeFor(computeType));
}

mlir::Value Emitter::convert(Position position, mlir::Value value, DType type) {
  return make<ConvertOp>(position, typeOf(value).withElementType(typeFor(type)), value);
}

mlir::Value Emitter::round(Position position, mlir::Value value, DType type) {
  return type == DType::F64 ? value : make<RoundOp>(position, value, typeFor(type));
}

Tensor Emitter::reshape(Position position, const Tensor &tensor, ArrayRef<Size> shape) {
  if (shape == tensor.shape())
    return tensor;
  Tensor result = tensor.viewedAs(
      make<ReshapeOp>(position, typeOf(tensor.value).withShape(shape), tensor.value));
  result.link = tensor.link;
  return result;
}

Result<Tensor> Emitter::present(const Tensor &tensor, Position position) {
  if (tensor.isCache())
    return error(position, "a Cache is read only through a slice of its rows so far",
                 "append first, and then write '" + tensor.link->state->name +
                     "[:pos + T]' on that axis");
  if (!tensor.link || tensor.link->version == tensor.link->state->version)
    return tensor;
  const State &state = *tensor.link->state;
  if (!tensor.link->isWhole)
    return error(position, "this is a view of " + quoted(state.name) + " from before its update",
                 "take the view again for the new value, or keep the old one as 'view * 1'");
  Tensor result = tensor;
  result.value = reshape(position, Tensor{state.value}, tensor.shape()).value;
  result.link->version = state.version;
  return result;
}

void Emitter::name(mlir::Value value, StringRef name, int callDepth) {
  mlir::Operation *op = value.getDefiningOp();
  if (!op)
    return;
  auto [named, isFirst] = nameDepths_.try_emplace(op, callDepth);
  if (!isFirst && named->second <= callDepth)
    return;
  named->second = callDepth;
  op->setLoc(mlir::NameLoc::get(builder_.getStringAttr(name),
                                op->getLoc()->findInstanceOf<mlir::FileLineColLoc>()));
  // These never reach the tape, but their input may.
  if (llvm::isa<ReshapeOp, TransposeOp>(op) &&
      !nameDepths_.contains(op->getOperand(0).getDefiningOp()))
    this->name(op->getOperand(0), name, callDepth);
}

Result<Tensor> Emitter::tensor(const Argument &argument) {
  if (const auto *tensor = argument.value.as<Tensor>())
    return present(*tensor, argument.position);
  if (std::optional<double> number = argument.value.number())
    return Tensor{.value = constant(argument.position, *number), .isNumber = true};
  if (const auto *size = argument.value.as<Size>())
    return Tensor{
        .value = make<SizeOp>(argument.position, TensorType::get({}, typeFor(computeType)), *size),
        .isNumber = true};
  if (argument.value.is<Seed>())
    return expected(argument, "a tensor or a number", kSeedHint);
  return expected(argument, "a tensor or a number",
                  argument.value.isNone()      ? "test for it first, with 'if w is not None:'"
                  : argument.value.is<Tuple>() ? "take it apart, as in 'a, b = values'"
                                               : "pass a tensor or a number here");
}

Result<Tensor> Emitter::floats(const Argument &argument) {
  NF_ASSIGN(result, tensor(argument));
  if (!result.isMask() && !result.isInt())
    return result;
  return Tensor{.value = convert(argument.position, result.value, computeType),
                .squeezedAt = result.squeezedAt};
}

Result<Tensor> Emitter::mask(const Argument &argument) {
  if (const auto *flag = argument.value.as<bool>())
    return Tensor{make<ConstantOp>(argument.position, *flag ? 1.0 : 0.0, typeFor(DType::Bool))};
  if (const auto *tensor = argument.value.as<Tensor>(); tensor && tensor->isMask())
    return *tensor;
  return expected(argument, "a mask",
                  "compare, as in 'x > 0'; beside '&' and '|', a comparison needs parentheses");
}

Result<Tensor> Emitter::integers(const Argument &argument) {
  if (const auto *tensor = argument.value.as<Tensor>(); tensor && tensor->isInt())
    return *tensor;
  if (std::optional<Size> integer = argument.value.integer())
    return Tensor{make<IntegerOp>(argument.position, mlir::ValueRange(), ArrayRef(*integer),
                                  ArrayRef<int64_t>(1))};
  return expected(argument, "an Int tensor", "annotate the parameter as Int[...]");
}

Result<Size> Emitter::size(const Argument &argument, const Twine &what) const {
  if (const auto *size = argument.value.as<Size>())
    return *size;
  const bool isFloat = argument.value.is<double>() || argument.value.is<Tensor>();
  return expected(argument, "an integer for " + what,
                  isFloat ? "use sizes, int parameters and '//'; '/' gives a float"
                          : "write an integer, a size or an int parameter");
}

Result<int64_t> Emitter::integer(const Argument &argument, const Twine &what) {
  NF_ASSIGN(found, size(argument, what));
  return valueOf(found, argument.position);
}

Result<int64_t> Emitter::valueOf(const Size &size, Position position) {
  if (dependsOnPosition(size))
    return error(position, "this needs the value of " + display(size) + " at compile time",
                 "an Index is known only at run time; choose with where, or take an int");
  if (std::optional<int64_t> value = facts_.valueOf(size))
    return *value;
  isInconclusive = true;
  return error(position, "this needs the value of " + display(size) + " at compile time",
               "give that size a number in the argument's type, in place of '?'");
}

Result<bool> Emitter::truth(const Argument &argument) {
  const Value &value = argument.value;
  if (std::optional<double> number = value.number())
    return *number != 0;
  if (const auto *size = value.as<Size>()) {
    NF_ASSIGN(number, valueOf(*size, argument.position));
    return number != 0;
  }
  if (const auto *tuple = value.as<Tuple>())
    return !tuple->values.empty();
  if (const auto *text = value.as<std::string>())
    return !text->empty();
  if (value.is<Seed>())
    return expected(argument, "a value that is known at compile time", kSeedHint);
  if (!value.is<Tensor>())
    return !value.isNone();
  return expected(argument, "a value that is known at compile time",
                  value.as<Tensor>()->isMask()
                      ? "choose with where(mask, a, b), and combine masks with '&', '|' and '~'"
                      : "write 'w is not None', or choose at run time with where(mask, a, b)");
}

Result<int64_t> Emitter::axis(const Argument &argument, ArrayRef<Size> shape) {
  NF_ASSIGN(axis, integer(argument, "an axis"));
  const int64_t rank = std::ssize(shape);
  if (-rank <= axis && axis < rank)
    return axis < 0 ? axis + rank : axis;
  return error(argument.position, "there is no axis " + Twine(axis) + " in " + display(shape),
               rank == 0 ? "this is a single number, with no axes"
                         : ("write an axis from " + Twine(-rank) + " to " + Twine(rank - 1)).str());
}

Status Emitter::checkSize(const Size &size, Position position) const {
  if (size.isValid() && (size.constant() || size.str().size() <= kMaxSizeLength))
    return {};
  return error(position, "this integer does not fit in 64 bits, or its formula is too long",
               "use smaller sizes, or compute in floats");
}

Status Emitter::checkRank(size_t rank, Position position) const {
  if (rank <= kMaxRank)
    return {};
  return error(position,
               "this tensor would have " + Twine(rank) + " axes, and the limit is " +
                   Twine(kMaxRank),
               "merge axes with reshape");
}

bool Emitter::isUnknown(const Size &size) const {
  std::set<std::string> names;
  size.collectSymbols(names);
  return llvm::any_of(names, [&](const auto &name) { return unknownIntegers.contains(name); });
}

bool Emitter::dependsOnPosition(const Size &size) const {
  std::set<std::string> names;
  size.collectSymbols(names);
  return llvm::any_of(names, [&](const auto &name) { return positions.contains(name); });
}

bool Emitter::canMatch(const Size &a, const Size &b) const {
  if (a == b || isUnknown(a) || isUnknown(b))
    return true;
  const auto isMultiple = [](const Size &whole, const Size &part) {
    return whole.exactDiv(part).value_or(0).constant().value_or(0) > 1;
  };
  return !(a.asSymbol() && b.asSymbol()) && !isMultiple(a, b) && !isMultiple(b, a) &&
         !isProvablyPositive(a - b) && !isProvablyPositive(b - a);
}

bool Emitter::areEqual(const Size &a, const Size &b) const {
  return a == b || demands_.contains({Condition::Kind::Zero, a - b}) ||
         demands_.contains({Condition::Kind::Zero, b - a});
}

Complaint &Complaint::operator<<(StringRef words) {
  text += words;
  return *this;
}

Complaint &Complaint::operator<<(const Size &size) {
  values.push_back(size);
  return *this << StringRef("{}");
}

Complaint &Complaint::operator<<(ArrayRef<Size> shape) {
  text += '[';
  llvm::interleave(shape, [&](const Size &size) { *this << size; }, [&] { text += ", "; });
  text += ']';
  return *this;
}

Status Emitter::error(const Complaint &complaint) const {
  std::string text = complaint.text;
  for (const Size &value : complaint.values)
    text.replace(text.find("{}"), 2, display(value));
  return error(complaint.position, text, complaint.hint);
}

Status Emitter::requireEqual(const Size &a, const Size &b, const Complaint &complaint) {
  return areEqual(a, b) ? Status() : require({Condition::Kind::Zero, a - b}, complaint);
}

Status Emitter::requireAtLeast(const Size &a, const Size &b, const Complaint &complaint) {
  if ((a - b).isNonNegative())
    return {};
  return require({Condition::Kind::NonNegative, a - b}, complaint);
}

Status Emitter::require(const Condition &condition, const Complaint &complaint) {
  const auto &[kind, value] = condition;
  NF_TRY(checkSize(value, complaint.position));
  if (value.constant())
    return condition.holds({}) ? Status() : error(complaint);
  if (isUnknown(value))
    return {};
  if (isProvablyPositive(-value) || (kind == Condition::Kind::Zero && isProvablyPositive(value)))
    return error(complaint);
  if (demands_.emplace(kind, value).second) {
    // The demands of a gradient or a loop are checked at the forward call too.
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    builder_.setInsertionPointToEnd(&block_);
    create<RequireOp>(complaint.position, value, kind == Condition::Kind::NonNegative,
                      complaint.text, complaint.values);
  }
  return {};
}

} // namespace nf::frontend
