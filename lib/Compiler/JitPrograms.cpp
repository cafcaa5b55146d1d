#include "JitPrograms.h"

#include "Linker.h"

#include "normfuse/Runtime/Binding.h"

#include <algorithm>

namespace nf {
namespace {

/// The guess for a size that is left open. A wrong one costs a compilation at the first call.
constexpr int64_t kTypicalSize = 1024;

/// Empty if there are none.
std::vector<bool> constantsOf(const Call &call) {
  ParameterSet constants = 0;
  for (size_t i = 0; i < call.arguments.size(); ++i)
    constants |= call.arguments[i].constant ? only(i) : 0;
  return flagsOf(constants, constants != 0 ? call.arguments.size() : 0);
}

} // namespace

JitPrograms::Family JitPrograms::familyOf(const Request &request, const Tuned &tuned) {
  return {request.target.target,
          request.signature,
          request.differentiable,
          request.backward,
          request.fixedSizes,
          request.constants,
          tuned ? tuned->schedule : SymbolValues()};
}

Result<Specialization> JitPrograms::specialize(std::span<const ArgumentType> types) {
  NF_ASSIGN(solved, Specialization::solve(*source_, function_, types));
  std::vector<Interface> &known = interfaces_[solved.signature];
  auto found = std::ranges::find_if(known, [&](const Interface &interface) {
    return std::ranges::includes(solved.sizes, interface.fixedSizes);
  });
  if (found == known.end()) {
    NF_ASSIGN(interface, source_.describe(solved.signature, solved.sizes));
    found = known.insert(found, std::move(interface));
  }
  NF_TRY(runChecks(found->checks, solved.sizes));
  solved.interface = *found;
  return std::move(solved);
}

Request JitPrograms::forwardRequest(const Specialization &specialization, ParameterSet gradients,
                                    Target target) {
  Request request = specialization.request(options_, gradients);
  request.target.target = target;
  for (const std::string &name : specialization.interface.shapingSizes) {
    auto size = specialization.sizes.find(name);
    if (size == specialization.sizes.end() || size->second == 0)
      continue;
    std::set<int64_t> &values = compiledIn_[name];
    if (values.size() < kValuesCompiledIn)
      values.insert(size->second);
    if (values.contains(size->second))
      request.fixedSizes.insert(*size);
  }
  return request;
}

Result<Request> JitPrograms::backwardRequest(const Call &call, const SymbolValues &sizes) const {
  const Variant &forward = call.forward->variant();
  auto found = requests_.find(&forward);
  if (found == requests_.end())
    return invalidArgument("the tape is from another module's " + function_.name);
  Request request = found->second;
  request.example = sizes;
  BackwardRequest &backward = request.backward.emplace();
  size_t count = function_.parameters.size();
  backward.wanted = flagsOf(call.gradients, count);

  backward.cotangents.resize(call.cotangents.size());
  for (const Plan::Output &result : call.forward->outputs()) {
    const Argument &cotangent = call.cotangents[result.index];
    if (!cotangent.isTensor() || !forward.isResultDifferentiable[result.index])
      continue;
    backward.cotangents[result.index] = cotangent.tensor.form();
    bindPlacement(cotangentStem(result.label), cotangent.tensor, request.example);
  }

  backward.into.resize(call.accumulated != 0 ? count : 0);
  for (size_t i = 0; i < count; ++i) {
    if (!backward.wanted[i])
      continue;
    TensorView output = i < call.outputs.size() ? call.outputs[i].tensor : TensorView();
    bindPlacement(gradientStem(function_.parameters[i].name), output, request.example);
    if (contains(call.accumulated, i))
      backward.into[i] = output.form();
  }
  bindPlacements(forward.program.operands, call, request.example);
  return request;
}

Result<std::shared_ptr<const Variant>>
JitPrograms::add(const Specialization &specialization, const Request &request, const Tuned &tuned) {
  NF_ASSIGN(compiled, specialization.compile(source_, request, tuned));
  auto variant = std::make_shared<const Variant>(std::move(compiled));
  families_[familyOf(request, tuned)].push_back(variant);
  requests_.emplace(variant.get(), request);
  return variant;
}

Request JitPrograms::requestOf(const Variant &variant) {
  std::lock_guard lock(mutex_);
  return requests_.at(&variant);
}

Result<ProgramSource::Selection> JitPrograms::select(const Call &call, const DeviceInfo &device) {
  std::lock_guard lock(mutex_);
  NF_ASSIGN(specialization, specialize(typesOf(call.arguments)));
  NF_ASSIGN(request, call.forward ? backwardRequest(call, specialization.sizes)
                                  : forwardRequest(specialization, call.gradients, device.target));
  request.target.target = device.target;
  request.constants = device.target == Target::CPU ? constantsOf(call) : std::vector<bool>();
  const Tuned tuned = source_.tuned().find(request, specialization.sizes, device.symbols());
  for (const std::shared_ptr<const Variant> &variant : families_[familyOf(request, tuned)]) {
    NF_ASSIGN(symbols, bind(variant->program, call, device));
    if (symbols)
      return Selection{variant, std::move(*symbols)};
  }

  bindPlacements(specialization.interface.operands, call, request.example);
  request.example.merge(device.symbols());
  NF_ASSIGN(variant, add(specialization, request, tuned));
  NF_ASSIGN(symbols, bind(variant->program, call, device));
  if (symbols)
    return Selection{variant, std::move(*symbols)};
  return Status(StatusCode::Internal, "internal error: the program of " + function_.name +
                                          " refuses the call that it was compiled for");
}

Status JitPrograms::expect(std::span<const ArgumentType> types, const DeviceInfo &device) {
  std::lock_guard lock(mutex_);
  NF_ASSIGN(specialization, specialize(types));
  bool isShapeKnown = true;
  for (const std::string &name : specialization.interface.shapingSizes) {
    if (auto size = specialization.sizes.find(name); size != specialization.sizes.end())
      compiledIn_[name].insert(size->second);
    else
      isShapeKnown = false;
  }
  Request request = forwardRequest(specialization, 0, device.target);
  const Tuned tuned = source_.tuned().find(request, specialization.sizes, device.symbols());
  if (!isShapeKnown || !families_[familyOf(request, tuned)].empty())
    return {};

  std::set<std::string> names;
  for (const Operand &operand : specialization.interface.operands) {
    for (const Size &size : operand.sizes)
      size.collectSymbols(names);
    if (operand.isPosition)
      request.example.emplace(operand.name, 0);
  }
  for (const std::string &name : names)
    request.example.emplace(name, kTypicalSize);
  bindPlacements(specialization.interface.operands, Call(), request.example);
  request.example.merge(device.symbols());
  return add(specialization, request, tuned).status();
}

Result<cpu::Image> JitPrograms::loadImage(const Program &program) {
  if (!options_.cpu.empty())
    NF_TRY(cpu::checkFeatures(program.features));
  return linkIntoProcess(program);
}

} // namespace nf
