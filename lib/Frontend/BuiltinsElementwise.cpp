// Built-ins that work on each element. Of a compile-time number, the plain ones give another.
#include "Broadcast.h"
#include "Builtins.h"

#include <cmath>

namespace nf::frontend {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <typename Op>
Result<Value> unary(const BuiltinCall &call) {
  NF_ASSIGN(x, call.emitter.floats(call[0]));
  return elementwise<Op>(call.emitter, call.position, std::array{x});
}

template <typename Op, double (*onNumber)(double)>
Result<Value> function(const BuiltinCall &call) {
  if (std::optional<double> number = call[0].value.number())
    return Value(onNumber(*number));
  return unary<Op>(call);
}

double rsqrt(double x) { return 1 / std::sqrt(x); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Result<Value> absolute(const BuiltinCall &call) {
  std::optional<Size> size = call[0].value.integer();
  if (!size)
    return function<AbsOp, std::fabs>(call);
  NF_TRY(call.emitter.checkSize(-*size, call.position));
  return Value(max(*size, -*size));
}

template <typename Op>
Result<Value> extreme(const BuiltinCall &call) {
  if (auto number = extremeOfNumbers(std::is_same_v<Op, MaximumOp>, call[0].value, call[1].value))
    return *number;
  return elementwiseOnFloats<Op>(call.emitter, call.position, call[0], call[1]);
}

Result<Value> isFinite(const BuiltinCall &call) {
  if (std::optional<double> number = call[0].value.number())
    return Value(std::isfinite(*number));
  NF_ASSIGN(magnitude, unary<AbsOp>(call));
  return elementwiseOnFloats<CompareOp>(call.emitter, call.position, {magnitude, call.position},
                                        {kInfinity, call.position}, Predicate::LT);
}

Result<Value> where(const BuiltinCall &call) {
  const auto isMask = [](const Value &value) {
    return value.is<bool>() || (value.is<Tensor>() && value.as<Tensor>()->isMask());
  };
  const bool areMasks = isMask(call[1].value) && isMask(call[2].value);
  NF_ASSIGN(condition, call.emitter.mask(call[0]));
  NF_ASSIGN(a, areMasks ? call.emitter.mask(call[1]) : call.emitter.floats(call[1]));
  NF_ASSIGN(b, areMasks ? call.emitter.mask(call[2]) : call.emitter.floats(call[2]));
  return elementwise<SelectOp>(call.emitter, call.position, std::array{condition, a, b});
}

Result<Value> clip(const BuiltinCall &call) {
  const auto bound = [&](const Argument &given, double absent) {
    return call.emitter.floats(given.value.isNone() ? Argument{absent, call.position} : given);
  };
  NF_ASSIGN(x, call.emitter.floats(call[0]));
  NF_ASSIGN(low, bound(call[1], -kInfinity));
  NF_ASSIGN(high, bound(call[2], kInfinity));
  if (low.isNumber && high.isNumber)
    return elementwise<ClipOp>(call.emitter, call.position, std::array{x, low, high});
  // As in PyTorch, an element that ties with a tensor's shares the gradient with it.
  Result<Value> y = Value(x);
  if (!call[1].value.isNone())
    y = elementwise<MaximumOp>(call.emitter, call.position, std::array{x, low});
  if (y && !call[2].value.isNone())
    y = elementwise<MinimumOp>(call.emitter, call.position, std::array{*y->as<Tensor>(), high});
  return y;
}

Result<Value> leakyRelu(const BuiltinCall &call) {
  return elementwiseOnFloats<LeakyReluOp>(call.emitter, call.position, call[0], call[1]);
}

Result<Value> gelu(const BuiltinCall &call) {
  const auto *form = call[1].value.as<std::string>();
  if (!form || (*form != "none" && *form != "tanh"))
    return call.emitter.error(call[1].position, "approximate must be \"none\" or \"tanh\"",
                              "write gelu(x, approximate=\"tanh\"), or gelu(x) for the exact one");
  return *form == "tanh" ? unary<GeluTanhOp>(call) : unary<GeluOp>(call);
}

Result<Value> stopGradient(const BuiltinCall &call) {
  NF_ASSIGN(x, call.emitter.tensor(call[0]));
  if (!x.isMask() && !x.isInt())
    x.value = call.emitter.make<StopGradientOp>(call.position, x.value);
  return Value(x.detached());
}

Result<Value> cast(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  NF_ASSIGN(x, emitter.floats(call[0]));
  const auto *type = call[1].value.as<ElementType>();
  if (!type || !isElementTypeName(type->name))
    return emitter.expected(call[1], "a type of numbers",
                            "write x.dtype, f32, f16, bf16, f8e4m3, f8e5m2 or i8, with no quotes");
  x.dtype = parseDType(type->name);
  x.value = emitter.round(call.position, x.value, *x.dtype);
  x.isCast = true;
  return Value(x.detached());
}

} // namespace

std::vector<Builtin> elementwiseBuiltins() {
  return {
      {"exp", {"x"}, function<ExpOp, std::exp>},
      {"log", {"x"}, function<LogOp, std::log>},
      {"sqrt", {"x"}, function<SqrtOp, std::sqrt>},
      {"rsqrt", {"x"}, function<RsqrtOp, rsqrt>},
      {"tanh", {"x"}, function<TanhOp, std::tanh>},
      {"sigmoid", {"x"}, function<SigmoidOp, sigmoid>},
      {"erf", {"x"}, function<ErfOp, std::erf>},
      {"sin", {"x"}, function<SinOp, std::sin>},
      {"cos", {"x"}, function<CosOp, std::cos>},
      {"abs", {"x"}, absolute},
      {"isfinite", {"x"}, isFinite},
      {"where", {"condition", "x", "y"}, where},
      {"clip", {"x", {"min", None{}}, {"max", None{}}}, clip},
      {"maximum", {"x", "y"}, extreme<MaximumOp>},
      {"minimum", {"x", "y"}, extreme<MinimumOp>},
      {"relu", {"x"}, unary<ReluOp>},
      {"leaky_relu", {"x", {"negative_slope", 0.01}}, leakyRelu},
      {"silu", {"x"}, unary<SiluOp>},
      {"gelu", {"x", {"approximate", std::string("none")}}, gelu},
      {"cast", {"x", "dtype"}, cast},
      {"stop_gradient", {"x"}, stopGradient},
  };
}

} // namespace nf::frontend
