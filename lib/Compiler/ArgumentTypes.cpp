#include "normfuse/Compiler/ArgumentTypes.h"

#include "normfuse/Runtime/Function.h"

#include <algorithm>
#include <charconv>

namespace nf {
namespace {

template <typename T>
std::optional<T> parseNumber(std::string_view text) {
  T value{};
  const char *end = text.data() + text.size();
  auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t at; (at = text.find(separator)) != text.npos; text.remove_prefix(at + 1))
    parts.push_back(text.substr(0, at));
  parts.push_back(text);
  return parts;
}

std::optional<Layout> parseLayout(std::string_view text, int rank) {
  Layout layout = Layout::rowMajor(rank);
  if (text == "strided") {
    std::ranges::fill(layout.strides, Layout::Stride::Any);
  } else if (text == "column_major") {
    std::ranges::reverse(layout.order);
  } else if (text == "channels_last" && rank >= 2) {
    std::rotate(layout.order.begin() + 1, layout.order.begin() + 2, layout.order.end());
  } else {
    std::vector<int> order;
    for (std::string_view axis : split(text, ','))
      order.push_back(parseNumber<int>(axis).value_or(-1));
    if (!std::ranges::is_permutation(order, layout.order))
      return std::nullopt;
    layout.order = std::move(order);
  }
  return layout;
}

Result<ArgumentType> parseTensorType(std::string_view text) {
  size_t colon = text.find(':');
  std::vector<std::string_view> parts = split(text.substr(0, colon), 'x');
  std::optional<DType> dtype = parseDType(parts.back());
  if (!dtype || isQuantised(*dtype))
    return invalidArgument(
        "a tensor type ends in f32, f16, bf16, f64, i1, i32 or i64, as in ?x4096xbf16");
  parts.pop_back();
  if (parts.size() > kMaxRank)
    return invalidArgument("a tensor has at most " + std::to_string(kMaxRank) + " axes");

  ArgumentType type;
  for (std::string_view part : parts) {
    type.sizes.push_back(parseNumber<int64_t>(part));
    if (part != "?" && type.sizes.back().value_or(-1) < 0)
      return invalidArgument("a size is a whole number or ?, not '" + std::string(part) + "'");
  }
  auto rank = static_cast<int>(parts.size());
  std::optional<Layout> layout =
      colon == text.npos ? Layout::rowMajor(rank) : parseLayout(text.substr(colon + 1), rank);
  if (!layout)
    return invalidArgument("a layout is channels_last, column_major, strided, or each axis once "
                           "from slowest to fastest, as in 0,2,1");
  type.form = TensorForm{*dtype, *layout};
  return type;
}

ArgumentType typeOf(const Parameter &parameter, Literal value) {
  if (const auto *integer = std::get_if<int64_t>(&value);
      integer && parameter.kind == Parameter::Kind::Float)
    value = static_cast<double>(*integer);
  return {Argument::of(value).passedTo(parameter).form(), {}, value};
}

Result<ArgumentType> parseType(const Parameter &parameter, std::string_view text) {
  if (text == "None") {
    if (parameter.isOptional)
      return typeOf(parameter, {});
    return invalidArgument("it must be " + parameter.annotation);
  }
  switch (parameter.kind) {
  case Parameter::Kind::Tensor:
    break;
  case Parameter::Kind::Float:
    if (std::optional<double> value = parseNumber<double>(text))
      return typeOf(parameter, *value);
    return invalidArgument("it must be a number");
  case Parameter::Kind::Int:
  case Parameter::Kind::Index:
    if (std::optional<int64_t> value = parseNumber<int64_t>(text))
      return typeOf(parameter, *value);
    return invalidArgument("it must be a whole number");
  case Parameter::Kind::Seed:
    if (std::optional<int64_t> value = parseNumber<int64_t>(text))
      return typeOf(parameter, *value);
    if (std::optional<uint64_t> value = parseNumber<uint64_t>(text))
      return typeOf(parameter, static_cast<int64_t>(*value));
    return invalidArgument("it must be a whole number from -2**63 to 2**64 - 1");
  case Parameter::Kind::Bool:
    if (bool value = text == "True" || text == "true"; value || text == "False" || text == "false")
      return typeOf(parameter, value);
    return invalidArgument("it must be True or False");
  }
  return parseTensorType(text);
}

} // namespace

Result<ArgumentType> parseArgumentType(const Parameter &parameter, std::string_view text) {
  Result<ArgumentType> type = parseType(parameter, text);
  if (type)
    return type;
  return invalidArgument("argument '" + parameter.name + "' cannot be '" + std::string(text) +
                         "': " + type.status().message());
}

Result<std::vector<ArgumentType>> parseArgumentTypes(const FunctionDeclaration &function,
                                                     List<std::string> texts) {
  const std::vector<Parameter> &parameters = function.parameters;
  std::vector<std::optional<std::string_view>> given(parameters.size());
  size_t next = 0;
  for (std::string_view text : texts) {
    size_t equals = text.find('=');
    NF_ASSIGN(position, equals == text.npos
                            ? next++
                            : positionOf(function.name, parameters, text.substr(0, equals)));
    if (position >= parameters.size())
      return invalidArgument(function.name + " takes " + std::to_string(parameters.size()) +
                             " arguments, but " + std::to_string(texts.size()) + " were given");
    if (given[position])
      return invalidArgument("argument '" + parameters[position].name + "' is given twice");
    given[position] = equals == text.npos ? text : text.substr(equals + 1);
  }

  std::vector<ArgumentType> types;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter &parameter = parameters[i];
    if (given[i]) {
      NF_ASSIGN(type, parseArgumentType(parameter, *given[i]));
      types.push_back(std::move(type));
    } else if (parameter.defaultValue) {
      types.push_back(typeOf(parameter, *parameter.defaultValue));
    } else if (parameter.kind == Parameter::Kind::Float) {
      types.push_back({RuntimeFloat{}});
    } else if (parameter.isRuntimeInt()) {
      types.push_back({RuntimeInt{}});
    } else {
      return invalidArgument("argument '" + parameter.name + "' is missing; " + function.name +
                             " declares it as " + parameter.annotation);
    }
  }
  return types;
}

} // namespace nf
