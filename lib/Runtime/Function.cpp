#include "Guard/Guard.h"

#include "normfuse/Runtime/Binding.h"

#include <pthread.h>

#include <algorithm>
#include <shared_mutex>
#include <unordered_map>

namespace nf {
namespace {

/// All that a plan depends on.
using Key = std::vector<int64_t>;

struct KeyHash {
  size_t operator()(const Key &key) const {
    uint64_t hash = 0;
    for (int64_t word : key)
      hash = (hash ^ hash >> 29 ^ static_cast<uint64_t>(word)) * 0x9e3779b97f4a7c15;
    return hash;
  }
};

/// One plan serves every value of a seed. That of an Index is a size, which keyOf adds.
int64_t compiledInteger(const Argument &argument) {
  return argument.kind == Argument::Kind::RuntimeInt ? 0 : argument.integer;
}

void appendToKey(std::span<const Argument> arguments, Key &key) {
  key.push_back(std::ssize(arguments));
  for (const Argument &argument : arguments) {
    auto kind = static_cast<int64_t>(argument.kind);
    if (!argument.isTensor()) {
      key.insert(key.end(), {kind, compiledInteger(argument)});
      continue;
    }
    const TensorView &view = argument.tensor;
    auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(view.data) % kAddressModulus);
    key.push_back(kind | static_cast<int64_t>(view.dtype) << 8 | address << 16 |
                  int64_t{argument.constant != nullptr} << 24 | int64_t{view.rank} << 32);
    for (int axis = 0; axis < std::min(view.rank, kMaxRank); ++axis) {
      key.push_back(view.sizes[axis]);
      key.push_back(view.strides[axis]);
    }
  }
}

/// Valid until this thread's next key.
const Key &keyOf(const Call &call, const Device &device, std::span<const Parameter> parameters) {
  thread_local Key storage;
  Key &key = storage;
  key.assign({reinterpret_cast<intptr_t>(&device.backend()), device.backend().currentThreads(),
              static_cast<int64_t>(call.gradients), static_cast<int64_t>(call.accumulated),
              static_cast<int64_t>(call.forward ? call.forward->id() : 0)});
  for (std::span<const Argument> list : {call.arguments, call.outputs, call.cotangents})
    appendToKey(list, key);
  for (size_t i = 0; i < std::min(parameters.size(), call.arguments.size()); ++i)
    if (parameters[i].kind == Parameter::Kind::Index)
      key.push_back(call.arguments[i].integer);
  return key;
}

/// Makes a fork wait for the threads that are compiling or loading, whose locks nobody would
/// release in the child.
std::shared_lock<std::shared_mutex> holdOffFork() {
  static std::shared_mutex *gate = [] {
    pthread_atfork([] { gate->lock(); }, [] { gate->unlock(); },
                   [] { gate = new std::shared_mutex; });
    return new std::shared_mutex;
  }();
  return std::shared_lock(*gate);
}

/// What a call was bound to, which serves another that differs only in its Index values.
struct Binding {
  ProgramSource::Selection selection;
  std::shared_ptr<const LoadedCode> code;

  /// False if the program does not take those values.
  bool moveTo(const Call &call) {
    const Program &program = selection.variant->program;
    for (const Operand &operand : program.operands)
      if (operand.isPosition &&
          (selection.symbols[operand.name] = call.arguments[operand.index].integer) < 0)
        return false;
    auto holds = [&](const Condition &condition) { return condition.holds(selection.symbols); };
    return std::ranges::all_of(program.checks, holds, &Check::condition) &&
           std::ranges::all_of(program.guards, holds);
  }
};

Status validateTensor(const std::string &name, const Argument &argument) {
  if (!argument.isTensor())
    return argument.kind == Argument::Kind::None ? Status()
                                                 : invalidArgument(name + " must be a tensor");
  const TensorView &view = argument.tensor;
  if (view.rank < 0)
    return invalidArgument(name + " needs one stride for each axis");
  if (view.rank > kMaxRank)
    return invalidArgument(name + " has more than " + std::to_string(kMaxRank) + " axes");
  if (!view.extent())
    return invalidArgument(name + " has a negative size, or is too large to address");
  if (view.elementCount() != 0 &&
      reinterpret_cast<uintptr_t>(view.data) % byteWidth(view.dtype) != 0)
    return invalidArgument(name + " is misaligned: its address is not a multiple of " +
                           std::to_string(byteWidth(view.dtype)) + " bytes");
  return {};
}

/// A gradient has the sizes of its value, and any float type.
Status validateGradient(const std::string &name, const TensorView &gradient,
                        const TensorView &value) {
  if (!std::ranges::equal(gradient.shape(), value.shape()) || !isFloat(gradient.dtype))
    return invalidArgument(name + " is " + gradient.str() +
                           ", but must be of f32, f16, bf16 or f64, with the shape of " +
                           value.str());
  return {};
}

Status validateKind(const Parameter &parameter, const Argument &argument) {
  // In the order of Argument::Kind, and of Parameter::Kind.
  static constexpr const char *kGiven[] = {"None",   "a tensor", "a float",
                                           "an int", "a bool",   "a run-time int"};
  static constexpr Argument::Kind kWanted[] = {
      Argument::Kind::Tensor, Argument::Kind::Float,      Argument::Kind::Int,
      Argument::Kind::Bool,   Argument::Kind::RuntimeInt, Argument::Kind::RuntimeInt};
  if (argument.isTensor() && isQuantised(argument.tensor.dtype))
    return invalidArgument(parameter.name + " holds " + std::string(nameOf(argument.tensor.dtype)) +
                           ", a type that only a result can have");
  if (argument.constant && parameter.isState)
    return invalidArgument(parameter.name + (parameter.isCache ? " is a Cache" : " is a State") +
                           ", so it cannot be a constant");
  if (argument.kind == kWanted[static_cast<int>(parameter.kind)] ||
      (argument.kind == Argument::Kind::None && parameter.isOptional))
    return {};
  if (parameter.isRuntimeInt() && argument.kind == Argument::Kind::Int)
    return invalidArgument(
        parameter.name + (parameter.kind == Parameter::Kind::Seed ? " is a Seed" : " is an Index") +
        ", so its kind must be NF_RUNTIME_INT, or Argument::Kind::RuntimeInt");
  return invalidArgument(parameter.name + " must be " + parameter.annotation + ", not " +
                         kGiven[static_cast<int>(argument.kind)]);
}

/// Host memory given to a card would spoil the caller's context for good. Asking the driver is too
/// slow for every call, so this catches the mistake in the first call of its kind.
Status checkReach(const Program &program, const Call &call, const Device &device) {
  for (const Operand &operand : program.operands) {
    const Argument *given = call.find(operand);
    if (given && given->tensor.data && given->tensor.elementCount() != 0 &&
        (operand.isRead || operand.isWritten) && device.backend().isOutOfReach(given->tensor.data))
      return invalidArgument(describe(operand) + " is not in memory that " + device.name() +
                             " can reach");
  }
  return {};
}

} // namespace

Result<size_t> positionOf(const std::string &function, std::span<const Parameter> parameters,
                          std::string_view name) {
  if (auto found = std::ranges::find(parameters, name, &Parameter::name); found != parameters.end())
    return found - parameters.begin();
  std::string known;
  for (const Parameter &parameter : parameters)
    known += (known.empty() ? "" : ", ") + parameter.name;
  return invalidArgument(function + "(" + known + ") has no parameter '" + std::string(name) + "'");
}

struct Function::Caches {
  struct Loaded {
    std::shared_ptr<const Variant> variant;
    Device device;
    std::shared_ptr<const LoadedCode> code;
  };

  // Two locks, so that loading code never holds up a call that is ready.
  std::mutex loadedMutex, plansMutex;
  std::vector<Loaded> loaded;
  std::unordered_map<Key, std::shared_ptr<const Plan>, KeyHash> plans;
  /// Of the latest forward calls with an Index, by their keys without its value.
  std::unordered_map<Key, Binding, KeyHash> bindings;
};

Function::Function(std::string name, std::vector<Parameter> parameters,
                   std::unique_ptr<ProgramSource> source, std::shared_ptr<const Standby> standby)
    : name_(std::move(name)), parameters_(std::move(parameters)), source_(std::move(source)),
      standby_(std::move(standby)), caches_(std::make_unique<Caches>()) {}

Function::~Function() = default;

ParameterSet Function::differentiable(std::span<const Argument> arguments) const {
  ParameterSet set = floatTensorsOf(arguments);
  for (size_t i = 0; i < std::min({parameters_.size(), arguments.size(), kMaxParameters}); ++i)
    if (!parameters_[i].canHaveGradient() || arguments[i].constant)
      set &= ~only(i);
  return set;
}

ParameterSet Function::caches(std::span<const Argument> arguments) const {
  ParameterSet set = 0;
  for (size_t i = 0; i < std::min({parameters_.size(), arguments.size(), kMaxParameters}); ++i)
    set |= parameters_[i].isCache && arguments[i].isTensor() ? only(i) : 0;
  return set;
}

std::shared_ptr<const Plan> Function::lookup(const Call &call, const Device &device) const {
  const Key &key = keyOf(call, device, parameters_);
  std::lock_guard lock(caches_->plansMutex);
  auto found = caches_->plans.find(key);
  return found == caches_->plans.end() ? nullptr : found->second;
}

Result<std::shared_ptr<const Plan>> Function::prepare(const Call &call, const Device &device) {
  if (std::shared_ptr<const Plan> plan = lookup(call, device))
    return plan;
  std::shared_lock gate = holdOffFork();
  Key key = keyOf(call, device, parameters_);
  Key common = keyOf(call, device, {});
  std::unique_lock lock(caches_->plansMutex);
  auto earlier = caches_->bindings.extract(common);
  lock.unlock();
  Binding binding = earlier ? std::move(earlier.mapped()) : Binding();
  if (!earlier || !binding.moveTo(call)) {
    NF_TRY(validate(call));
    NF_ASSIGN(info, device.info());
    if (call.forward &&
        (call.forward->variant().program.target == Target::CPU) != (info.target == Target::CPU))
      return invalidArgument("the tape was written on " + call.forward->device().name() +
                             ", so the backward call cannot run on " + device.name());
    NF_ASSIGN(selection, source_->select(call, info));
    NF_TRY(checkReach(selection.variant->program, call, device));
    NF_ASSIGN(code, load(selection.variant, device));
    binding = {std::move(selection), std::move(code)};
  }
  const auto &[variant, symbols] = binding.selection;
  NF_ASSIGN(plan, Plan::create(variant, binding.code, device, call, symbols));

  lock.lock();
  if (caches_->plans.size() >= kMaxPlans) {
    caches_->plans.clear();
    caches_->bindings.clear();
  }
  if (!call.forward && common != key)
    caches_->bindings.insert_or_assign(std::move(common), std::move(binding));
  return caches_->plans.emplace(std::move(key), plan).first->second;
}

void Function::forgetPlans() {
  std::lock_guard lock(caches_->plansMutex);
  caches_->plans.clear();
  caches_->bindings.clear();
}

Result<std::shared_ptr<const LoadedCode>>
Function::load(const std::shared_ptr<const Variant> &variant, const Device &device) {
  std::lock_guard lock(caches_->loadedMutex);
  for (const Caches::Loaded &loaded : caches_->loaded)
    if (loaded.variant == variant && loaded.device == device)
      return loaded.code;
  NF_ASSIGN(code, device.backend().load(variant->program, *source_));
  if (standby_ && device.kind() != Device::Kind::CPU)
    code = std::make_shared<Guard>(code, standby_);
  caches_->loaded.push_back({variant, device, code});
  return code;
}

Status Function::validate(const Call &call) const {
  if (parameters_.size() > kMaxParameters)
    return invalidArgument(name_ + " has more than " + std::to_string(kMaxParameters) +
                           " parameters");
  if (call.arguments.size() != parameters_.size())
    return invalidArgument(name_ + " takes " + std::to_string(parameters_.size()) +
                           " arguments, but " + std::to_string(call.arguments.size()) +
                           " were given");
  ParameterSet impossible = call.gradients & ~differentiable(call.arguments);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    NF_TRY(validateKind(parameters_[i], call.arguments[i]));
    if (call.arguments[i].isTensor())
      NF_TRY(validateTensor(parameters_[i].name, call.arguments[i]));
    if (parameters_[i].isCache && call.arguments[i].isTensor() && call.gradients != 0 &&
        !contains(call.forward ? call.accumulated : call.gradients, i))
      return invalidArgument(
          parameters_[i].name + " is a Cache, which carries gradients between steps, so " +
          (call.forward
               ? "its gradient must go into a buffer that all the steps share, zero at first"
               : "its gradient must be asked for with the others"));
    if (contains(impossible, i))
      return invalidArgument(parameters_[i].name +
                             (parameters_[i].isState       ? " is a State"
                              : call.arguments[i].constant ? " is a constant"
                                                           : " is not a float tensor") +
                             ", so it has no gradient");
  }
  if (impossible != 0 || (call.accumulated & ~(call.forward ? call.gradients : 0)) != 0)
    return invalidArgument("the call names a gradient that " + name_ + " does not compute");
  if (call.forward)
    return validateBackward(call);
  for (size_t i = 0; i < call.outputs.size(); ++i)
    NF_TRY(validateTensor("result " + std::to_string(i), call.outputs[i]));
  return {};
}

Status Function::validateBackward(const Call &call) const {
  const Plan &forward = *call.forward;
  if (forward.variant().isBackward || forward.variant().signature.function != name_ ||
      forward.arguments().size() != parameters_.size())
    return invalidArgument("the tape is not from a forward call of " + name_);
  if (call.cotangents.size() != forward.outputs().size())
    return invalidArgument(name_ + " needs a cotangent for each of its " +
                           std::to_string(forward.outputs().size()) + " results, but " +
                           std::to_string(call.cotangents.size()) + " were given");
  for (const Plan::Output &result : forward.outputs()) {
    const Argument &cotangent = call.cotangents[result.index];
    std::string name = "the cotangent of " + result.label;
    NF_TRY(validateTensor(name, cotangent));
    if (cotangent.isTensor())
      NF_TRY(validateGradient(name, cotangent.tensor, result.view));
  }

  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Argument &argument = call.arguments[i], &before = forward.arguments()[i];
    if (argument.kind != before.kind ||
        (argument.integer != before.integer && parameters_[i].kind != Parameter::Kind::Seed) ||
        (argument.isTensor() && !argument.tensor.isLaidOutAs(before.tensor)))
      return invalidArgument(parameters_[i].name + " is not as it was in the forward call");
    if (!contains(call.gradients, i))
      continue;
    std::string name = "the gradient of " + parameters_[i].name;
    if (!contains(forward.variant().differentiable, i))
      return invalidArgument(name + " was not asked for in the forward call");
    Argument output = i < call.outputs.size() ? call.outputs[i] : Argument();
    NF_TRY(validateTensor(name, output));
    if (!contains(call.accumulated, i))
      continue;
    if (!output.isTensor())
      return invalidArgument(name + " has no buffer to be added to");
    NF_TRY(validateGradient("the buffer for " + name, output.tensor, argument.tensor));
    if (output.tensor.mayOverlapItself())
      return invalidArgument("the buffer for " + name + " has elements that overlap in memory");
  }
  return {};
}

Result<Explanation> Function::explain(std::span<const Argument> arguments, ParameterSet gradients,
                                      const DeviceInfo &device) {
  std::shared_lock gate = holdOffFork();
  Call call{arguments, gradients};
  NF_TRY(validate(call));
  NF_ASSIGN(forward, source_->select(call, device));
  Explanation explanation;
  explanation.add(forward.variant->program, forward.symbols, /*isBackward=*/false);

  // A plan with no code, which is never run.
  NF_ASSIGN(plan, Plan::create(forward.variant, nullptr, Device::cpu(), call, forward.symbols));
  std::vector<Argument> cotangents;
  for (const Plan::Output &result : plan->outputs()) {
    TensorView view = result.view;
    view.dtype = usualCotangentType(view.dtype, forward.variant->signature);
    cotangents.push_back(forward.variant->isResultDifferentiable[result.index] ? view : Argument());
  }
  if (gradients == 0 || std::ranges::none_of(cotangents, &Argument::isTensor))
    return explanation;
  call.forward = plan.get();
  call.cotangents = cotangents;
  const std::vector<Argument> buffers = assumeCacheBuffers(call);
  NF_ASSIGN(backward, source_->select(call, device));
  explanation.add(backward.variant->program, backward.symbols, /*isBackward=*/true);
  return explanation;
}

} // namespace nf
