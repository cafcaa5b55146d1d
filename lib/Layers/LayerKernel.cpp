#include "LayerKernel.h"

#include "normfuse/Runtime/Latch.h"
#include "normfuse/Runtime/Tape.h"

namespace nf::layers {
namespace {

using IsOnHost = std::function<bool(const TensorView &)>;

std::array<int64_t, 5> formOf(const Argument &argument) {
  if (!argument.isTensor())
    return {static_cast<int64_t>(argument.kind), argument.integer};
  const TensorView &view = argument.tensor;
  const auto address =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(view.data) % kAddressModulus);
  return {static_cast<int64_t>(argument.kind) | static_cast<int64_t>(view.dtype) << 8 |
              address << 16 | int64_t{view.rank} << 32,
          view.sizes[0], view.strides[0], view.sizes[1], view.strides[1]};
}

/// A call with its tensors in host memory.
class HostCopy {
public:
  enum class Results : uint8_t { Unwritten, Copied };

  static Result<HostCopy> of(const Call &call, Results results, const Device &device, Stream stream,
                             const IsOnHost &isOnHost = {}) {
    HostCopy copy;
    copy.arguments.assign(call.arguments.begin(), call.arguments.end());
    copy.outputs.assign(call.outputs.begin(), call.outputs.end());
    for (std::vector<Argument> *list : {&copy.arguments, &copy.outputs})
      for (Argument &argument : *list) {
        if (!argument.isTensor() || (isOnHost && isOnHost(argument.tensor)))
          continue;
        NF_ASSIGN(tensor, list == &copy.outputs && results == Results::Unwritten
                              ? Tensor::allocate(Device::cpu(), argument.tensor)
                              : Tensor::download(device, argument.tensor, stream));
        argument = copy.memory_.emplace_back(tensor);
      }
    return copy;
  }

  Call call() const { return {.arguments = arguments, .outputs = outputs}; }

  /// Gives these arguments of `to`, and its outputs, the contents of their copies.
  Status writeBack(const Call &to, ParameterSet updated, const Device &device,
                   Stream stream) const {
    const Tape writer(device);
    auto write = [&](const Argument &target, const Argument &copy) {
      return target.tensor.data == copy.tensor.data
                 ? Status()
                 : writer.write(target.tensor, copy.tensor, stream);
    };
    for (size_t i = 0; i < to.arguments.size(); ++i)
      if (contains(updated, i))
        NF_TRY(write(to.arguments[i], arguments[i]));
    for (size_t i = 0; i < to.outputs.size(); ++i)
      NF_TRY(write(to.outputs[i], outputs[i]));
    return device.synchronize(stream);
  }

  std::vector<Argument> arguments, outputs;

private:
  std::vector<Tensor> memory_;
};

std::optional<std::string> firstDifference(const Function &function, const Plan &plan,
                                           const HostCopy &got, const HostCopy &want) {
  for (const Plan::Output &output : plan.outputs())
    if (auto found = findDisagreement(output.label, got.outputs[output.index].tensor,
                                      want.outputs[output.index].tensor))
      return found;
  for (size_t i = 0; i < got.arguments.size(); ++i)
    if (got.arguments[i].isTensor())
      if (auto found = findDisagreement(function.parameters()[i].name, got.arguments[i].tensor,
                                        want.arguments[i].tensor))
        return found;
  return std::nullopt;
}

} // namespace

Status LayerKernel::prepare(const Call &call, const Device &device) {
  bool isSame = plan_ && plan_->device() == device;
  forms_.resize(call.arguments.size() + call.outputs.size());
  Form *known = forms_.data();
  for (std::span<const Argument> list : {call.arguments, call.outputs})
    for (const Argument &argument : list) {
      const Form form = formOf(argument);
      for (size_t word = 0; word < form.size(); ++word)
        isSame &= std::exchange((*known)[word], form[word]) == form[word];
      ++known;
    }
  if (isSame)
    return {};
  plan_ = nullptr;
  NF_ASSIGN(plan, function_->prepare(call, device));
  plan_ = std::move(plan);
  soundRuns_ = &soundRunsOf_[&plan_->variant()];
  return {};
}

Result<std::optional<std::string>> LayerKernel::runAndCompare(const Call &call, const Device &host,
                                                              Stream stream) {
  using enum HostCopy::Results;
  const Device &device = plan_->device();
  NF_TRY(plan_->check(call));
  NF_ASSIGN(before, HostCopy::of({.arguments = call.arguments}, Unwritten, device, stream));
  NF_ASSIGN(want, HostCopy::of({.arguments = before.arguments, .outputs = call.outputs}, Unwritten,
                               host, nullptr));
  NF_ASSIGN(onHost, function_->prepare(want.call(), host));
  NF_TRY(onHost->run(want.call(), {}));

  auto compare = [&]() -> Result<std::optional<std::string>> {
    NF_TRY(run(call, stream));
    NF_ASSIGN(got, HostCopy::of(call, Copied, device, stream));
    return firstDifference(*function_, *plan_, got, want);
  };
  Result<std::optional<std::string>> difference = compare();
  if (difference && !*difference) {
    ++*soundRuns_;
    return difference;
  }
  const Status restored =
      before.writeBack({.arguments = call.arguments}, plan_->updatedArguments(), device, stream);
  if (!difference)
    return difference;
  NF_TRY(restored);
  return std::optional("in the layer's " + function_->name() + ", " + **difference);
}

Status LayerKernel::runThroughHost(const Call &call, const Device &host, const Device &card,
                                   Stream stream, const IsOnHost &isOnHost) {
  NF_ASSIGN(copy, HostCopy::of(call, HostCopy::Results::Unwritten, card, stream, isOnHost));
  NF_TRY(prepare(copy.call(), host));
  NF_TRY(run(copy.call(), nullptr));
  return copy.writeBack(call, plan_->updatedArguments(), card, stream);
}

} // namespace nf::layers
