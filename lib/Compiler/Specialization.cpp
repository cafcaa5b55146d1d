#include "Specialization.h"

#include "normfuse/Runtime/Binding.h"

#include <algorithm>

namespace nf {
namespace {

/// The order in memory of a dense result's axes, which its cotangent is taken to share.
Layout layoutOf(const Operand &result) {
  Layout layout = Layout::rowMajor(static_cast<int>(result.sizes.size()));
  Size stride = 1;
  for (auto place = layout.order.rbegin(); place != layout.order.rend(); ++place) {
    auto axis = std::find_if(place, layout.order.rend(), [&](int candidate) {
      return result.sizes[candidate] == 1 || result.strides[candidate] == stride;
    });
    if (axis != layout.order.rend())
      std::rotate(place, axis, axis + 1);
    stride *= result.sizes[*place];
  }
  return layout;
}

Result<ParameterSet> gradientsOf(const FunctionDeclaration &function, const Signature &signature,
                                 std::span<const std::string> names) {
  ParameterSet possible = 0, named = 0;
  for (size_t i = 0; i < signature.arguments.size(); ++i)
    if (std::holds_alternative<TensorForm>(signature.arguments[i])) {
      possible |= function.parameters[i].canHaveGradient() ? only(i) : 0;
      named |= function.parameters[i].isCache ? only(i) : 0;
    }
  for (const std::string &name : names) {
    NF_ASSIGN(position, positionOf(function.name, function.parameters, name));
    if (!contains(possible, position))
      return invalidArgument(
          name +
          (function.parameters[position].isState ? " is a State" : " is not a float tensor") +
          ", so it has no gradient");
    named |= only(position);
  }
  return names.empty() ? possible : named;
}

} // namespace

std::vector<ArgumentType> typesOf(std::span<const Argument> arguments) {
  std::vector<ArgumentType> types;
  for (const Argument &argument : arguments) {
    std::span<const int64_t> shape = argument.tensor.shape();
    types.push_back({argument.form(), {shape.begin(), shape.end()}, argument.integer});
  }
  return types;
}

std::vector<bool> flagsOf(ParameterSet set, size_t count) {
  std::vector<bool> flags(count);
  for (size_t i = 0; i < count; ++i)
    flags[i] = contains(set, i);
  return flags;
}

Result<Specialization> Specialization::solve(const Source &source,
                                             const FunctionDeclaration &function,
                                             std::span<const ArgumentType> types) {
  if (types.size() > kMaxParameters)
    return invalidArgument(function.name + " has more than " + std::to_string(kMaxParameters) +
                           " parameters");
  Signature signature{function.name};
  for (const ArgumentType &type : types)
    signature.arguments.push_back(type.form);
  // A State cannot be compiled as a broadcast. The call refuses one that is written.
  for (size_t i = 0; i < types.size(); ++i)
    if (auto *form = std::get_if<TensorForm>(&signature.arguments[i]);
        form && function.parameters[i].isState)
      std::ranges::replace(form->layout.strides, Layout::Stride::Zero, Layout::Stride::Any);
  NF_ASSIGN(declared, source.declaredSizes(signature));
  SizeSolver solver;
  for (size_t i = 0; i < types.size(); ++i)
    for (int axis = 0; axis < std::ssize(declared[i]); ++axis)
      if (std::optional<int64_t> size = types[i].sizes[axis])
        solver.add(function.parameters[i].name, axis, declared[i][axis], *size);
  for (size_t i = 0; i < types.size(); ++i)
    if (function.parameters[i].kind == Parameter::Kind::Index && isRuntimeScalar(types[i].form) &&
        types[i].value)
      NF_TRY(solver.addPosition(function.parameters[i].name, std::get<int64_t>(*types[i].value)));
  NF_ASSIGN(sizes, solver.solve());
  return Specialization{std::move(signature), std::move(sizes)};
}

Result<Specialization> Specialization::create(const CachedSource &source,
                                              const FunctionDeclaration &function,
                                              std::span<const ArgumentType> types) {
  NF_ASSIGN(solved, solve(*source, function, types));
  NF_ASSIGN(interface, source.describe(solved.signature, solved.sizes));
  NF_TRY(runChecks(interface.checks, solved.sizes));
  solved.interface = std::move(interface);
  return std::move(solved);
}

Request Specialization::request(const TargetOptions &target, ParameterSet differentiable) const {
  Request request{.signature = signature,
                  .fixedSizes = interface.fixedSizes,
                  .example = sizes,
                  .target = target};
  if (differentiable != 0)
    request.differentiable = flagsOf(differentiable, signature.arguments.size());
  return request;
}

Result<std::vector<Request>> Specialization::aheadOfTime(const FunctionDeclaration &function,
                                                         const BuildOptions &options,
                                                         bool isAligned) const {
  NF_ASSIGN(gradients, gradientsOf(function, signature, options.gradients));
  if (!options.backward || std::ranges::count(interface.isDifferentiable, true) == 0)
    gradients = 0;
  Request forward = request(options.target, gradients);
  for (const Operand &operand : interface.operands)
    if (operand.isPosition)
      forward.example.erase(operand.name);
  forward.fixedSizes.insert(forward.example.begin(), forward.example.end());
  BackwardRequest backward{.wanted = forward.differentiable};
  backward.cotangents.resize(interface.isDifferentiable.size());

  auto align = [&](const std::string &stem) {
    if (isAligned)
      bindPlacement(stem, TensorView(), forward.example);
  };
  for (const Operand &operand : interface.operands) {
    align(operand.name);
    if (operand.role == Operand::Role::Parameter) {
      align(gradientStem(operand.label));
      if (!operand.appended.empty()) {
        backward.into.resize(signature.arguments.size());
        const Layout &layout = std::get<TensorForm>(signature.arguments[operand.index]).layout;
        backward.into[operand.index] = {usualCacheGradientType(operand.dtype),
                                        Layout::dense(layout.order)};
      }
    } else if (interface.isDifferentiable[operand.index]) {
      align(cotangentStem(operand.label));
      backward.cotangents[operand.index] =
          TensorForm{usualCotangentType(operand.dtype, signature), layoutOf(operand)};
    }
  }
  std::vector<Request> requests(gradients == 0 ? 1 : 2, forward);
  if (gradients != 0)
    requests.back().backward = backward;
  if (gradients != 0 && options.accumulate) {
    backward.into.resize(backward.wanted.size());
    for (size_t i = 0; i < backward.wanted.size(); ++i) {
      const auto *form = std::get_if<TensorForm>(&signature.arguments[i]);
      if (form && backward.wanted[i] && !backward.into[i])
        backward.into[i] = {form->dtype, Layout::dense(form->layout.order)};
    }
    requests.emplace_back(forward).backward = std::move(backward);
  }
  return requests;
}

Result<Variant> Specialization::compile(const CachedSource &source, Request request,
                                        const std::optional<TunedSchedule> &tuned) const {
  if (tuned)
    request.target.schedule = tuned->schedule;
  NF_ASSIGN(program, source.compile(request));
  if (tuned)
    program.remarks.push_back(tuned->remark(request.backward.has_value()));
  ParameterSet differentiable = 0;
  for (size_t i = 0; i < request.differentiable.size(); ++i)
    differentiable |= request.differentiable[i] ? only(i) : 0;
  return Variant{signature,
                 differentiable,
                 request.backward.has_value(),
                 interface.returnsTuple,
                 interface.isDifferentiable,
                 std::move(program)};
}

} // namespace nf
