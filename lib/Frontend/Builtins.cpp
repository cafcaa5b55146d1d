// The table of built-ins, with those that Python itself has.
#include "Builtins.h"

#include "Limits.h"
#include "Loops.h"

#include <cmath>

using llvm::StringRef;
using llvm::Twine;

namespace nf::frontend {
namespace {

Result<Value> range(const BuiltinCall &call) {
  const bool hasStart = !call[1].value.isNone();
  NF_ASSIGN(first, call.emitter.integer(call[0], "a range"));
  NF_ASSIGN(stop, call.emitter.integer(call[hasStart ? 1 : 0], "a range"));
  NF_ASSIGN(step, call.emitter.integer(call[2], "a range"));
  if (step == 0)
    return call.emitter.error(call[2].position, "the step of a range cannot be 0",
                              "leave it out for 1");
  Tuple values;
  for (int64_t next = hasStart ? first : 0; step > 0 ? next < stop : next > stop;) {
    if (std::ssize(values.values) == kMaxIterations)
      return call.emitter.error(
          call.position, "a range can have at most " + Twine(kMaxIterations) + " values",
          "a range is unrolled; work on a whole axis at once, as sum does, or write "
          "'for row in x:'");
    values.values.emplace_back(Size(next));
    if (llvm::AddOverflow(next, step, next))
      break;
  }
  values.names.resize(values.values.size());
  return Value(std::move(values));
}

Result<Value> length(const BuiltinCall &call) {
  if (const auto *tuple = call[0].value.as<Tuple>())
    return Value(Size(std::ssize(tuple->values)));
  if (const auto *tensor = call[0].value.as<Tensor>(); tensor && tensor->rank() > 0)
    return Value(tensor->shape().front());
  return call.emitter.expected(call[0], "a tuple, or a tensor with an axis",
                               "a number has no length");
}

Result<Value> toTuple(const BuiltinCall &call) {
  if (const auto *tuple = call[0].value.as<Tuple>())
    return Value(Tuple{tuple->values, tuple->names});
  return call.emitter.expected(call[0], "a range, a list or a tuple", "write (value,)");
}

Result<Value> toFloat(const BuiltinCall &call) {
  const Value &value = call[0].value;
  if (const auto *text = value.as<std::string>()) {
    StringRef word = StringRef(*text).trim();
    const double sign = word.consume_front("-") ? -1 : (word.consume_front("+"), 1);
    if (word.equals_insensitive("inf") || word.equals_insensitive("infinity"))
      return Value(sign * INFINITY);
    if (word.equals_insensitive("nan"))
      return Value(std::nan(""));
    return call.emitter.error(call[0].position, "the string must be \"inf\", \"-inf\" or \"nan\"",
                              "write any other number with no quotes");
  }
  if (std::optional<double> number = value.number())
    return Value(*number);
  NF_ASSIGN(tensor, call.emitter.floats(call[0]));
  if (tensor.rank() > 0)
    return call.emitter.expected(call[0], "a number", "remove 'float': arithmetic is done in f32");
  return Value(tensor.detached());
}

/// Unlike Python's, it refuses to drop the rest of a longer argument.
Result<Value> zip(const BuiltinCall &call) {
  const auto given = call.arguments.take_while([](const Argument &a) { return !a.value.isNone(); });
  for (const Argument &rest : call.arguments.drop_front(given.size()))
    if (given.empty() || !rest.value.isNone())
      return call.emitter.expected(call[given.size()], "a tensor or a tuple", "leave it out");
  if (!given.front().value.is<Tuple>())
    return zipTensors(call.emitter, given);

  Tuple rows;
  const size_t length = given.front().value.as<Tuple>()->values.size();
  for (const Argument &argument : given)
    if (const auto *tuple = argument.value.as<Tuple>(); !tuple || tuple->values.size() != length)
      return call.emitter.expected(argument, "a tuple of " + counted(length, "value", "values"),
                                   "zip takes tuples of one length, or else tensors");
  for (size_t index = 0; index < length; ++index) {
    Tuple row{.names = std::vector<StringRef>(given.size())};
    for (const Argument &argument : given)
      row.values.push_back(argument.value.as<Tuple>()->values[index]);
    rows.values.emplace_back(std::move(row));
  }
  rows.names.resize(length);
  return Value(std::move(rows));
}

std::vector<Builtin> allBuiltins() {
  const Value none = None{};
  std::vector<Builtin> all = {
      {"range", {"start", {"stop", none}, {"step", Size(1)}}, range},
      {"len", {"x"}, length},
      {"tuple", {"values"}, toTuple},
      {"float", {"x"}, toFloat},
      {"zip",
       {"a",
        {"b", none},
        {"c", none},
        {"d", none},
        {"e", none},
        {"f", none},
        {"g", none},
        {"h", none}},
       zip},
  };
  for (auto kind : {attentionBuiltins, elementwiseBuiltins, lossBuiltins, normBuiltins,
                    randomBuiltins, reductionBuiltins, shapeBuiltins})
    llvm::append_range(all, kind());
  return all;
}

llvm::ArrayRef<Builtin> builtins() {
  // Never destroyed, since a thread may still compile while the process exits.
  static const auto *table = new std::vector<Builtin>(allBuiltins());
  return *table;
}

} // namespace

const Builtin *findBuiltin(StringRef name) {
  const Builtin *found =
      llvm::find_if(builtins(), [&](const Builtin &b) { return b.name == name; });
  return found == builtins().end() ? nullptr : found;
}

std::vector<StringRef> builtinNames() {
  std::vector<StringRef> names;
  for (const Builtin &builtin : builtins())
    names.push_back(builtin.name);
  return names;
}

bool isElementTypeName(StringRef name) {
  const DType type = parseDType(name).value_or(DType::Bool);
  return isFloat(type) || isQuantised(type);
}

std::optional<Value> extremeOfNumbers(bool isMaximum, const Value &a, const Value &b) {
  if (a.integer() && b.integer())
    return isMaximum ? max(*a.integer(), *b.integer()) : min(*a.integer(), *b.integer());
  const std::optional<double> x = a.number(), y = b.number();
  if (!x || !y)
    return std::nullopt;
  return std::isnan(*x) || (isMaximum ? *x > *y : *x < *y) ? *x : *y;
}

} // namespace nf::frontend
