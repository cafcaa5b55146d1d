#include "Operators.h"

#include "Broadcast.h"
#include "Limits.h"
#include "MatrixProduct.h"
#include "Seeds.h"

#include "llvm/ADT/StringSwitch.h"

#include <cmath>

using llvm::StringRef;
using llvm::Twine;

namespace nf::frontend {
namespace {

bool isMask(const Argument &argument) {
  const auto *tensor = argument.value.as<Tensor>();
  return tensor && tensor->isMask();
}

bool isInt(const Argument &argument) {
  const auto *tensor = argument.value.as<Tensor>();
  return tensor && tensor->isInt();
}

size_t countValues(const Tuple &tuple) {
  size_t count = tuple.values.size();
  for (const Value &value : tuple.values)
    if (const auto *inner = value.as<Tuple>())
      count += countValues(*inner);
  return count;
}

void append(Tuple &tuple, const Tuple &more) {
  llvm::append_range(tuple.values, more.values);
  llvm::append_range(tuple.names, more.names);
}

/// One use of a binary operator.
struct Operation {
  Emitter &emitter;
  StringRef word;
  Position position;
  const Argument &lhs, &rhs;

  Status undefined(const Twine &hint) const {
    return emitter.error(position,
                         quoted(word) + " does not apply to " + lhs.value.describe() + " and " +
                             rhs.value.describe(),
                         hint);
  }

  Status divisionByZero() const {
    return emitter.error(position, "division by zero", "for infinity, write float(\"inf\")");
  }

  Result<Value> onTuples() const {
    const auto *left = lhs.value.as<Tuple>(), *right = rhs.value.as<Tuple>();
    Tuple result{.isList = (left ? left : right)->isList};
    if (word == "+" && left && right) {
      append(result, *left);
      append(result, *right);
      return checkedTuple(emitter, position, std::move(result));
    }
    const Argument &times = left ? rhs : lhs;
    if (word != "*" || !times.value.is<Size>())
      return undefined("take the tuple apart first, as in 'a, b = values'");
    NF_ASSIGN(count, emitter.integer(times, "a count"));
    for (int64_t i = 0; i < std::min<int64_t>(count, kMaxTupleValues + 1) &&
                        result.values.size() <= kMaxTupleValues;
         ++i)
      append(result, left ? *left : *right);
    return checkedTuple(emitter, position, std::move(result));
  }

  Result<Value> onMasks() const {
    if (lhs.value.is<bool>() && rhs.value.is<bool>()) {
      const bool a = *lhs.value.as<bool>(), b = *rhs.value.as<bool>();
      return Value(word == "&" ? a && b : word == "|" ? a || b : a != b);
    }
    if (word == "^" && !(isMask(lhs) && isMask(rhs)))
      return undefined("for a power, write '**'");
    if (word == "^")
      return elementwiseOnFloats<CompareOp>(emitter, position, lhs, rhs, Predicate::NE);
    NF_ASSIGN(a, emitter.mask(lhs));
    NF_ASSIGN(b, emitter.mask(rhs));
    return word == "|" ? elementwise<OrOp>(emitter, position, std::array{a, b})
                       : elementwise<AndOp>(emitter, position, std::array{a, b});
  }

  Result<Value> divideIntegers() const {
    const std::optional<Size> a = lhs.value.integer(), b = rhs.value.integer();
    if (!a || !b)
      return undefined("'//' and '%' take integers; write '/' to divide");
    if (*b == 0)
      return divisionByZero();
    NF_TRY(emitter.requireAtLeast(
        max(*b, -*b), 1, {position, "division by zero", {}, "divide by a size that is not 0"}));
    const Size result = word == "%" ? mod(*a, *b) : floorDiv(*a, *b);
    NF_TRY(emitter.checkSize(result, position));
    return Value(result);
  }

  /// Nothing where the result is a float.
  std::optional<Size> onIntegers(const Size &a, const Size &b) const {
    if (word == "+" || word == "-" || word == "*")
      return word == "+" ? a + b : word == "-" ? a - b : a * b;
    const int64_t exponent = b.constant().value_or(-1);
    if (word != "**" || exponent < 0 || exponent > 64)
      return std::nullopt;
    Size power = 1;
    for (int64_t i = 0; i < exponent; ++i)
      power *= a;
    return power;
  }

  Result<Value> onNumbers(double a, double b) const {
    if ((word == "/" && b == 0) || (word == "**" && a == 0 && b < 0))
      return divisionByZero();
    return Value(llvm::StringSwitch<double>(word)
                     .Case("+", a + b)
                     .Case("-", a - b)
                     .Case("*", a * b)
                     .Case("/", a / b)
                     .Default(std::pow(a, b)));
  }

  Result<Value> onTensors() const {
    if (isMask(lhs) && isMask(rhs) && word == "*")
      return onMasks();
    if (isMask(lhs) && isMask(rhs))
      return undefined("combine masks with '&', '|' and '~', or count with where(mask, 1, 0)");
    const auto apply = llvm::StringSwitch<decltype(&elementwiseOnFloats<AddOp>)>(word)
                           .Case("+", elementwiseOnFloats<AddOp>)
                           .Case("-", elementwiseOnFloats<SubOp>)
                           .Case("*", elementwiseOnFloats<MulOp>)
                           .Case("/", elementwiseOnFloats<DivOp>)
                           .Default(elementwiseOnFloats<PowOp>);
    return apply(emitter, position, lhs, rhs);
  }

  Result<Value> arithmetic() const {
    if (lhs.value.is<Seed>() || rhs.value.is<Seed>())
      return seedArithmetic(emitter, word, position, lhs, rhs);
    if (word == "@")
      return matrixProduct(emitter, position, lhs, rhs);
    if (lhs.value.is<Tuple>() || rhs.value.is<Tuple>())
      return onTuples();
    if (word == "&" || word == "|" || word == "^")
      return onMasks();
    if (word == "//" || word == "%")
      return divideIntegers();

    const std::optional<double> a = lhs.value.number(), b = rhs.value.number();
    if (lhs.value.integer() && rhs.value.integer()) {
      // An integer literal's arithmetic goes on in floats where it overflows, as in 10 ** 20.
      if (std::optional<Size> result = onIntegers(*lhs.value.integer(), *rhs.value.integer());
          result && (result->isValid() || !a || !b)) {
        NF_TRY(emitter.checkSize(*result, position));
        return Value(*result);
      }
      // With the values of int parameters, this power may be an integer.
      emitter.isInconclusive |= word == "**" && emitter.isUnknown(*rhs.value.integer());
    }
    return a && b ? onNumbers(*a, *b) : onTensors();
  }

  Result<bool> areEqual(const Value &a, const Value &b) const {
    if (a.is<Seed>() || b.is<Seed>())
      return undefined(kSeedHint);
    if (a.is<Tensor>() || b.is<Tensor>())
      return undefined(a.isNone() || b.isNone() ? "write 'is None' or 'is not None'"
                                                : "compare a tensor with a tensor or a number");
    if (isNumeric(a) && isNumeric(b))
      return compareNumbers(Predicate::EQ, a, b);
    if (a.is<ElementType>() && b.is<ElementType>()) {
      emitter.isInconclusive = true;
      return a.as<ElementType>()->name == b.as<ElementType>()->name;
    }
    if (a.is<std::string>() && b.is<std::string>())
      return *a.as<std::string>() == *b.as<std::string>();
    if (a.isNone() || b.isNone())
      return a.isNone() == b.isNone();
    const auto *left = a.as<Tuple>(), *right = b.as<Tuple>();
    if (!left || !right)
      return undefined("compare two values of one kind; a type is written f16, with no quotes");
    if (left->isList != right->isList || left->values.size() != right->values.size())
      return false;
    for (auto [x, y] : llvm::zip_equal(left->values, right->values))
      if (Result<bool> same = areEqual(x, y); !same || !*same)
        return same;
    return true;
  }

  static bool isNumeric(const Value &value) { return value.integer() || value.is<double>(); }

  template <typename T>
  static bool holds(Predicate predicate, T a, T b) {
    const bool results[] = {a == b, a != b, (a < b), a <= b, (a > b), a >= b};
    return results[static_cast<int>(predicate)];
  }

  Result<bool> compareNumbers(Predicate predicate, const Value &a, const Value &b) const {
    if (a.integer() && b.integer() && !(a.number() && b.number())) {
      NF_ASSIGN(difference, emitter.valueOf(*a.integer() - *b.integer(), position));
      return holds<int64_t>(predicate, difference, 0);
    }
    if (a.integer() && b.integer())
      return holds(predicate, *a.integer()->constant(), *b.integer()->constant());
    const auto valueOf = [&](const Value &value) -> Result<double> {
      if (value.number())
        return *value.number();
      NF_ASSIGN(number, emitter.valueOf(*value.integer(), position));
      return static_cast<double>(number);
    };
    NF_ASSIGN(x, valueOf(a));
    NF_ASSIGN(y, valueOf(b));
    return holds(predicate, x, y);
  }

  Result<Value> identity() const {
    const bool isWanted = word == "is";
    if (lhs.value.isNone() || rhs.value.isNone())
      return Value((lhs.value.isNone() == rhs.value.isNone()) == isWanted);
    if (lhs.value.is<bool>() && rhs.value.is<bool>())
      return Value((*lhs.value.as<bool>() == *rhs.value.as<bool>()) == isWanted);
    return undefined("'is' tests for None; compare values with '=='");
  }

  bool areRuntimeIntegers() const {
    const std::optional<Size> a = lhs.value.integer(), b = rhs.value.integer();
    return a && b ? emitter.dependsOnPosition(*a - *b) : (a || isInt(lhs)) && (b || isInt(rhs));
  }

  Result<Value> comparison() const {
    if (word.starts_with("is"))
      return identity();
    const Predicate predicate = llvm::StringSwitch<Predicate>(word)
                                    .Case("==", Predicate::EQ)
                                    .Case("!=", Predicate::NE)
                                    .Case("<", Predicate::LT)
                                    .Case("<=", Predicate::LE)
                                    .Case(">", Predicate::GT)
                                    .Default(Predicate::GE);
    if (areRuntimeIntegers()) {
      NF_ASSIGN(a, emitter.integers(lhs));
      NF_ASSIGN(b, emitter.integers(rhs));
      return elementwise<CompareOp>(emitter, position, std::array{a, b}, predicate);
    }
    if (isNumeric(lhs.value) && isNumeric(rhs.value)) {
      NF_ASSIGN(result, compareNumbers(predicate, lhs.value, rhs.value));
      return Value(result);
    }
    const auto isComputable = [](const Value &v) { return v.is<Tensor>() || isNumeric(v); };
    if (isComputable(lhs.value) && isComputable(rhs.value))
      return elementwiseOnFloats<CompareOp>(emitter, position, lhs, rhs, predicate);
    if (predicate != Predicate::EQ && predicate != Predicate::NE)
      return undefined("only numbers and tensors have an order");
    NF_ASSIGN(same, areEqual(lhs.value, rhs.value));
    return Value(same == (predicate == Predicate::EQ));
  }
};

} // namespace

Result<Value> checkedTuple(const Emitter &emitter, Position position, Tuple tuple) {
  if (countValues(tuple) > kMaxTupleValues)
    return emitter.error(position, "a tuple can hold at most " + Twine(kMaxTupleValues) + " values",
                         "keep the values in one tensor");
  tuple.names.resize(tuple.values.size());
  return Value(std::move(tuple));
}

Result<Value> applyUnary(Emitter &emitter, const ast::Word &word, const Argument &operand) {
  if (word.text == "not") {
    NF_ASSIGN(isTrue, emitter.truth(operand));
    return Value(!isTrue);
  }
  if (word.text == "~") {
    if (operand.value.is<bool>())
      return emitter.expected(operand, "a mask", "write 'not' for a bool");
    NF_ASSIGN(mask, emitter.mask(operand));
    return elementwise<NotOp>(emitter, word.position, std::array{mask});
  }

  const bool negates = word.text == "-";
  if (std::optional<Size> size = operand.value.integer()) {
    NF_TRY(emitter.checkSize(-*size, word.position));
    return Value(negates ? -*size : *size);
  }
  if (const auto *number = operand.value.as<double>())
    return Value(negates ? -*number : *number);
  if (const auto *seed = operand.value.as<Seed>())
    return Value(negates ? negated(*seed) : *seed);
  if (isMask(operand))
    return emitter.error(word.position, quoted(word.text) + " does not apply to a mask",
                         "write '~' for its opposite");
  NF_ASSIGN(tensor, emitter.floats(operand));
  return negates ? elementwise<NegOp>(emitter, word.position, std::array{tensor})
                 : Value(tensor.detached());
}

Result<Value> applyArithmetic(Emitter &emitter, const ast::Word &word, const Argument &lhs,
                              const Argument &rhs) {
  return Operation{emitter, word.text, word.position, lhs, rhs}.arithmetic();
}

Result<Value> applyComparison(Emitter &emitter, const ast::Word &word, const Argument &lhs,
                              const Argument &rhs) {
  return Operation{emitter, word.text, word.position, lhs, rhs}.comparison();
}

} // namespace nf::frontend
