#include "normfuse/Runtime/Binding.h"

#include "normfuse/Runtime/Plan.h"

#include <charconv>

namespace nf {
namespace {

std::set<std::string> symbolsOf(const Size &size) {
  std::set<std::string> names;
  size.collectSymbols(names);
  return names;
}

/// The least value of `name` that makes `size` equal `actual`, if `size` is monotonic in it.
std::optional<int64_t> solveFor(const Size &size, const std::string &name, int64_t actual) {
  auto at = [&](int64_t value) { return size.evaluate({{name, value}}); };
  bool isFalling = at(0) > actual;
  int64_t low = 0, high = int64_t{1} << 60;
  while (low < high) {
    int64_t middle = low + (high - low) / 2;
    std::optional<int64_t> found = at(middle); // Nothing if it overflows.
    if (!found || (isFalling ? *found <= actual : *found >= actual))
      high = middle;
    else
      low = middle + 1;
  }
  return at(low) == actual ? std::optional(low) : std::nullopt;
}

bool isOfForm(const Argument &argument, const ArgumentForm &form) {
  if (const auto *tensor = std::get_if<TensorForm>(&form))
    return argument.isTensor() && argument.tensor.dtype == tensor->dtype &&
           argument.tensor.rank == tensor->layout.rank();
  return argument.form() == form;
}

} // namespace

const Argument *Call::find(const Operand &operand) const {
  std::span<const Argument> list;
  if (operand.role == Operand::Role::Parameter)
    list = arguments;
  else if (operand.role == Operand::Role::Cotangent)
    list = cotangents;
  else if (operand.role == (forward ? Operand::Role::Gradient : Operand::Role::Result))
    list = outputs;
  auto index = static_cast<size_t>(operand.index);
  return index < list.size() && list[index].kind != Argument::Kind::None ? &list[index] : nullptr;
}

void SizeSolver::add(std::string tensor, int axis, Size declared, int64_t actual) {
  equations_.push_back({std::move(tensor), axis, std::move(declared), actual});
}

Status SizeSolver::addPosition(const std::string &name, int64_t value) {
  positions_[name] = value;
  return value >= 0 ? Status()
                    : invalidArgument(name + " is " + std::to_string(value) +
                                      ", but an Index cannot be negative");
}

Result<SymbolValues> SizeSolver::solve() const {
  SymbolValues values = positions_;
  std::map<std::string, const Equation *> origins;
  auto learn = [&](const std::string &name, int64_t value, const Equation &from) {
    values.emplace(name, value);
    origins.emplace(name, &from);
  };
  auto mismatch = [&](const Equation &equation, const std::string &expected) {
    std::string message = equation.tensor + ": axis " + std::to_string(equation.axis) +
                          " has size " + std::to_string(equation.actual) + ", but " + expected;
    for (const std::string &name : symbolsOf(equation.declared)) {
      auto origin = origins.find(name);
      if (origin == origins.end())
        continue;
      message += "; " + (name.starts_with("rest.") ? "that axis of `...`" : name) + " is " +
                 std::to_string(values.at(name)) + ", from axis " +
                 std::to_string(origin->second->axis) + " of " + origin->second->tensor;
    }
    return invalidArgument(message);
  };

  for (const Equation &equation : equations_)
    if (std::optional<std::string> name = equation.declared.asSymbol())
      learn(*name, equation.actual, equation);
  for (bool isLearning = true; isLearning;) {
    isLearning = false;
    for (const Equation &equation : equations_) {
      Size rest = equation.declared.substitute(values);
      std::set<std::string> unknown = symbolsOf(rest);
      if (unknown.size() != 1)
        continue;
      const std::string &name = *unknown.begin();
      std::optional<int64_t> value = solveFor(rest, name, equation.actual);
      if (!value)
        return mismatch(equation,
                        "no whole " + name + " makes " + equation.declared.str() + " that");
      learn(name, *value, equation);
      isLearning = true;
    }
  }
  for (const Equation &equation : equations_) {
    Size expected = equation.declared.substitute(values);
    if (!expected.isValid())
      return mismatch(equation, equation.declared.str() + " cannot be worked out");
    if (expected.constant() && expected.constant() != equation.actual) {
      bool isFormula = !equation.declared.asSymbol() && !equation.declared.constant();
      return mismatch(equation, "must have size " +
                                    (isFormula ? equation.declared.str() + " = " : "") +
                                    expected.str());
    }
  }
  return values;
}

void bindPlacement(const std::string &name, const TensorView &view, SymbolValues &symbols) {
  for (int axis = 0; axis < view.rank; ++axis)
    symbols[*strideSymbol(name, axis).asSymbol()] = view.strides[axis];
  symbols[*addressSymbol(name).asSymbol()] =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(view.data) % kAddressModulus);
}

void bindPlacements(std::span<const Operand> operands, const Call &call, SymbolValues &symbols) {
  for (const Operand &operand : operands) {
    const Argument *given = call.find(operand);
    if (!operand.isScalar)
      bindPlacement(operand.name, given ? given->tensor : TensorView(), symbols);
  }
}

Status runChecks(std::span<const Check> checks, const SymbolValues &symbols) {
  for (const Check &check : checks) {
    if (check.condition.holds(symbols))
      continue;
    // Sizes that are left open may cancel.
    Condition rest{check.condition.kind, check.condition.value.substitute(symbols)};
    if (rest.holds(symbols) || !symbolsOf(rest.value).empty())
      continue;
    std::string message = check.message;
    size_t at = 0;
    for (const Size &value : check.values) {
      if (at = message.find("{}", at); at == std::string::npos)
        break;
      message.replace(at, 2, value.substitute(symbols).str());
    }
    return invalidArgument(check.location + ": error: " + message);
  }
  return {};
}

Status checkScalar(const Operand &operand, const Argument &given) {
  if (operand.probabilityAt.empty() || (given.real >= 0 && given.real <= 1))
    return {};
  std::array<char, 32> digits;
  char *end = std::to_chars(digits.data(), digits.data() + digits.size(), given.real).ptr;
  return invalidArgument(operand.probabilityAt +
                         ": error: a probability must be from 0 to 1, but " + operand.label +
                         " is " + std::string(digits.data(), end));
}

bool hasTypesOf(const Variant &variant, const Call &call) {
  const std::vector<ArgumentForm> &forms = variant.signature.arguments;
  if (variant.isBackward != (call.forward != nullptr) || forms.size() != call.arguments.size())
    return false;
  for (size_t i = 0; i < forms.size(); ++i)
    if (!isOfForm(call.arguments[i], forms[i]))
      return false;
  if (!variant.isBackward)
    return true;

  ParameterSet computed = 0, accumulated = 0;
  std::vector<bool> isTaken(call.cotangents.size());
  for (const Operand &operand : variant.program.operands) {
    bool isAccumulated = operand.role == Operand::Role::Gradient && operand.isRead;
    if (operand.role == Operand::Role::Gradient)
      computed |= only(operand.index);
    if (operand.role != Operand::Role::Cotangent && !isAccumulated)
      continue;
    const Argument *given = call.find(operand);
    if (!given || given->tensor.dtype != operand.dtype)
      return false;
    if (isAccumulated)
      accumulated |= only(operand.index);
    else
      isTaken[operand.index] = true;
  }
  for (size_t i = 0; i < isTaken.size(); ++i)
    if (call.cotangents[i].isTensor() && !isTaken[i] &&
        call.forward->variant().isResultDifferentiable[i])
      return false;
  return computed == call.gradients && accumulated == call.accumulated;
}

Result<std::optional<SymbolValues>> bind(const Program &program, const Call &call,
                                         const DeviceInfo &device) {
  SizeSolver solver;
  for (const Operand &operand : program.operands)
    if (operand.role == Operand::Role::Parameter)
      for (int axis = 0; axis < std::ssize(operand.sizes); ++axis)
        solver.add(operand.label, axis, operand.sizes[axis],
                   call.arguments[operand.index].tensor.sizes[axis]);
  for (const Operand &operand : program.operands)
    if (operand.isPosition)
      NF_TRY(solver.addPosition(operand.name, call.arguments[operand.index].integer));
  NF_ASSIGN(symbols, solver.solve());
  symbols.merge(device.symbols());
  bindPlacements(program.operands, call, symbols);

  const std::optional<SymbolValues> noFit;
  // These come first, since the checks may have been simplified with them.
  for (const auto &[name, value] : program.fixedSizes)
    if (auto found = symbols.find(name); found != symbols.end() && found->second != value)
      return noFit;
  NF_TRY(runChecks(program.checks, symbols));
  for (const Condition &guard : program.guards)
    if (!guard.holds(symbols))
      return noFit;
  for (const Operand &operand : program.operands) {
    const Argument *given = call.find(operand);
    // The layout of a new output is the program's to demand, not a reason for another program.
    if (!given || operand.isScalar || isNewOutput(operand))
      continue;
    NF_ASSIGN(expected, evaluate(operand, symbols));
    if (!given->tensor.isLaidOutAs(expected))
      return noFit;
  }
  return std::optional(std::move(symbols));
}

Result<TensorView> evaluate(const Operand &operand, const SymbolValues &symbols) {
  TensorView view;
  view.dtype = operand.dtype;
  view.rank = static_cast<int>(operand.sizes.size());
  if (view.rank > kMaxRank)
    return invalidArgument(describe(operand) + " has more than " + std::to_string(kMaxRank) +
                           " axes");
  bool isKnown = true;
  for (int axis = 0; axis < view.rank; ++axis) {
    std::optional<int64_t> size = operand.sizes[axis].evaluate(symbols);
    std::optional<int64_t> stride = operand.strides[axis].evaluate(symbols);
    isKnown = isKnown && size && stride;
    view.sizes[axis] = size.value_or(0);
    view.strides[axis] = stride.value_or(0);
  }
  if (!isKnown || !view.extent())
    return invalidArgument(describe(operand) + " has the shape " + str(operand.sizes) +
                           ", which these arguments leave unknown, negative or too large");
  return view;
}

DType usualCotangentType(DType result, const Signature &signature) {
  if (!isQuantised(result))
    return result;
  for (const ArgumentForm &form : signature.arguments)
    if (const auto *tensor = std::get_if<TensorForm>(&form); tensor && isFloat(tensor->dtype))
      return tensor->dtype;
  return DType::F32;
}

std::vector<Argument> assumeCacheBuffers(Call &call) {
  std::vector<Argument> buffers(call.arguments.size());
  for (const Plan::Append &append : call.forward->appends()) {
    TensorView view = call.forward->arguments()[append.parameter].tensor;
    view.dtype = usualCacheGradientType(view.dtype);
    buffers[append.parameter] = view;
    call.accumulated |= only(append.parameter);
  }
  call.outputs = buffers;
  return buffers;
}

std::string describe(const Operand &operand) {
  switch (operand.role) {
  case Operand::Role::Parameter:
    break;
  case Operand::Role::Result:
    return "result " + operand.label;
  case Operand::Role::Tape:
    return "the tape";
  case Operand::Role::Cotangent:
    return "the cotangent of " + operand.label;
  case Operand::Role::Gradient:
    return "the gradient of " + operand.label;
  }
  return operand.label;
}

} // namespace nf
