#include "normfuse/Runtime/Kernel.h"

#include "normfuse/Runtime/Binding.h"
#include "normfuse/Runtime/Scratch.h"

namespace nf {
namespace {

bool fits(const Argument &argument, const ArgumentType &type) {
  const auto *form = std::get_if<TensorForm>(&type.form);
  if (!form)
    return !argument.isTensor() && argument.form() == type.form;
  const TensorView &view = argument.tensor;
  if (!argument.isTensor() || view.dtype != form->dtype || view.rank != std::ssize(type.sizes))
    return false;
  for (int axis = 0; axis < view.rank; ++axis)
    if (type.sizes[axis] && type.sizes[axis] != view.sizes[axis])
      return false;
  return true;
}

Status mismatch(const Parameter &parameter, const Argument &argument, const ArgumentType &type) {
  const auto *form = std::get_if<TensorForm>(&type.form);
  if (!form || !argument.isTensor() || !argument.tensor.extent())
    return invalidArgument(parameter.name + " is not what the kernel was compiled for");
  std::string expected;
  for (std::optional<int64_t> size : type.sizes)
    expected += (size ? std::to_string(*size) : "?") + "x";
  return invalidArgument(parameter.name + " is " + argument.tensor.str() +
                         ", but the kernel was compiled for " +
                         expected.append(nameOf(form->dtype)));
}

Result<std::vector<NamedTensor>> allocateOutputs(Function &function, const Call &call,
                                                 const Device &device) {
  NF_ASSIGN(plan, function.prepare(call, device));
  std::vector<NamedTensor> tensors;
  for (const Plan::Output &output : plan->outputs()) {
    NF_ASSIGN(tensor, Tensor::allocate(device, output.view));
    tensors.push_back({output.label, std::move(tensor)});
  }
  return tensors;
}

} // namespace

Status Pullback::backward(List<Argument> cotangents, List<Gradient> gradients,
                          Resources resources) const {
  Scratch<Argument> outputs(arguments_.size());
  Call call{.arguments = arguments_,
            .outputs = outputs,
            .forward = plan_.get(),
            .cotangents = cotangents};
  for (const Gradient &gradient : gradients) {
    NF_ASSIGN(position, function_->positionOf(gradient.parameter));
    if (contains(call.gradients, position))
      return invalidArgument("the gradient of " + std::string(gradient.parameter) +
                             " is given twice");
    outputs[position] = gradient.buffer;
    call.gradients |= only(position);
    call.accumulated |= gradient.isAdded ? only(position) : 0;
  }
  if (call.gradients == 0)
    return {};
  NF_ASSIGN(plan, function_->prepare(call, plan_->device()));
  resources.tape = tape_;
  return plan->run(call, resources);
}

Result<std::vector<NamedTensor>> Pullback::allocateGradients(List<Argument> cotangents) const {
  if (gradients_ == 0)
    return std::vector<NamedTensor>();
  Call call{.arguments = arguments_,
            .gradients = gradients_,
            .forward = plan_.get(),
            .cotangents = cotangents};
  const std::vector<Argument> buffers = assumeCacheBuffers(call);
  return allocateOutputs(*function_, call, plan_->device());
}

Result<TensorView> Pullback::pinned(std::string_view name) const {
  NF_ASSIGN(found, plan_->findPinned(name));
  found.view.data = static_cast<char *>(tape_.data) + found.offset;
  return found.view;
}

Kernel::Kernel(std::shared_ptr<Function> function, Device device, std::vector<ArgumentType> types)
    : function_(std::move(function)), device_(std::move(device)),
      types_(std::make_shared<const std::vector<ArgumentType>>(std::move(types))) {}

Status Kernel::complete(List<Argument> given, std::span<Argument> arguments) const {
  const std::vector<Parameter> &parameters = function_->parameters();
  if (given.size() > parameters.size())
    return invalidArgument(function_->name() + " takes " + std::to_string(parameters.size()) +
                           " arguments, but " + std::to_string(given.size()) + " were given");
  for (size_t i = 0; i < parameters.size(); ++i) {
    const ArgumentType *type = i < types_->size() ? &(*types_)[i] : nullptr;
    const std::optional<Literal> &fallback =
        type && type->value ? type->value : parameters[i].defaultValue;
    if (i >= given.size() && !fallback)
      return invalidArgument(function_->name() + " needs the argument " + parameters[i].name);
    Argument &argument = arguments[i] = i < given.size() ? given[i] : Argument::of(*fallback);
    if (argument.kind == Argument::Kind::Int)
      argument = argument.passedTo(parameters[i]);
    if (type && !fits(argument, *type))
      return mismatch(parameters[i], argument, *type);
  }
  return {};
}

Result<ParameterSet> Kernel::select(List<std::string_view> names,
                                    std::span<const Argument> arguments) const {
  if (names.empty())
    return function_->differentiable(arguments);
  ParameterSet set = function_->caches(arguments);
  for (std::string_view name : names) {
    NF_ASSIGN(position, function_->positionOf(name));
    set |= position < kMaxParameters ? only(position) : 0;
  }
  return set;
}

Status Kernel::call(List<Argument> given, List<Argument> results, Resources resources) const {
  Scratch<Argument> arguments(function_->parameters().size());
  NF_TRY(complete(given, arguments));
  Call call{.arguments = arguments, .outputs = results};
  NF_ASSIGN(plan, function_->prepare(call, device_));
  return plan->run(call, resources);
}

Result<Pullback> Kernel::forward(List<Argument> given, List<Argument> results,
                                 List<std::string_view> differentiable, Resources resources) const {
  Pullback pullback;
  pullback.arguments_.resize(function_->parameters().size());
  NF_TRY(complete(given, pullback.arguments_));
  NF_ASSIGN(gradients, select(differentiable, pullback.arguments_));
  Call call{pullback.arguments_, gradients, results};
  NF_ASSIGN(plan, function_->prepare(call, device_));
  if (!resources.tape.data) {
    NF_ASSIGN(tape, Buffer::allocate(device_, plan->tapeBytes()));
    resources.tape = {tape.data(), tape.bytes()};
    pullback.ownedTape_ = std::move(tape);
  }
  NF_TRY(plan->run(call, resources));
  pullback.function_ = function_;
  pullback.plan_ = std::move(plan);
  pullback.gradients_ = gradients;
  pullback.tape_ = resources.tape;
  return pullback;
}

Result<std::vector<NamedTensor>> Kernel::allocateResults(List<Argument> given) const {
  Scratch<Argument> arguments(function_->parameters().size());
  NF_TRY(complete(given, arguments));
  return allocateOutputs(*function_, {.arguments = arguments}, device_);
}

Result<std::vector<NamedTensor>> Kernel::run(List<Argument> given, Resources resources) const {
  NF_ASSIGN(tensors, allocateResults(given));
  std::vector<Argument> results;
  for (const NamedTensor &result : tensors)
    results.emplace_back(result.tensor);
  NF_TRY(call(given, results, resources));
  return std::move(tensors);
}

Result<Explanation> Kernel::explain(List<Argument> given,
                                    List<std::string_view> differentiable) const {
  Scratch<Argument> arguments(function_->parameters().size());
  NF_TRY(complete(given, arguments));
  NF_ASSIGN(gradients, select(differentiable, arguments));
  return function_->explain(arguments, gradients, device_.infoOrTypical());
}

} // namespace nf
