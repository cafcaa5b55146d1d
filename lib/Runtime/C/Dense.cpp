// Calls whose outputs and cotangents are bare addresses, which is what typed headers make.
#include "normfuse/Runtime/C/Handles.h"

#include "normfuse/Runtime/Binding.h"
#include "normfuse/Runtime/Scratch.h"

#include <algorithm>

using namespace nf;

namespace {

using PlanOrError = Result<std::shared_ptr<const Plan>>;

/// In the order that was compiled, which a strided argument's own may differ from.
TensorView denseIn(const std::vector<int> &order, TensorView view) {
  uint64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); stride *= view.sizes[*axis++])
    view.strides[*axis] = static_cast<int64_t>(stride);
  return view;
}

/// Describes the tensors of a dense call, at the addresses given or else at imagined ones.
class DenseCall {
public:
  DenseCall(Function &function, const Device &device, std::span<const Argument> arguments)
      : function_(function), device_(device), arguments_(arguments) {}

  PlanOrError prepareForward(ParameterSet gradients) const {
    return function_.prepare({arguments_, gradients}, device_);
  }

  /// Calls `use` with the forward call and its plan. `aligned` tells the results' shapes.
  template <typename Use>
  Status forward(const nf_dense_call &given, const Plan &aligned, Use use) const {
    Scratch<Argument> results(aligned.outputs().size());
    for (const Plan::Output &result : aligned.outputs())
      results[result.index] = at(given.outputs, result.index, result.view);
    return withPlan({arguments_, given.gradients, results}, use);
  }

  /// Likewise backward. The tape's layout does not depend on where the results were.
  template <typename Use>
  Status backward(const nf_dense_call &given, const Plan &forward, Use use) const {
    const Variant &variant = forward.variant();
    Scratch<Argument> cotangents(forward.outputs().size()), gradients(arguments_.size());
    for (const Plan::Output &result : forward.outputs()) {
      if (!variant.isResultDifferentiable[result.index])
        continue;
      TensorView view = result.view;
      view.dtype = usualCotangentType(view.dtype, variant.signature);
      cotangents[result.index] = at(given.cotangents, result.index, view);
    }
    const ParameterSet caches = function_.caches(arguments_);
    for (size_t i = 0; i < std::min(arguments_.size(), kMaxParameters); ++i) {
      const auto *form = std::get_if<TensorForm>(&variant.signature.arguments[i]);
      if (!form || !contains(given.gradients, i))
        continue;
      TensorView view = denseIn(form->layout.order, arguments_[i].tensor);
      view.dtype = contains(caches, i) ? usualCacheGradientType(view.dtype) : view.dtype;
      gradients[i] = at(given.outputs, i, view);
    }
    const ParameterSet added = given.accumulate ? given.gradients : caches & given.gradients;
    return withPlan({arguments_, given.gradients, gradients, &forward, cotangents, added}, use);
  }

  Status run(const nf_dense_call &given, const Resources &resources) const {
    auto launch = [&](const Call &call, const Plan &plan) { return plan.run(call, resources); };
    NF_ASSIGN(plan, prepareForward(given.gradients));
    if (!given.cotangents) {
      NF_TRY(checkCount("outputs", given.output_count, plan->outputs().size()));
      return forward(given, *plan, launch);
    }
    NF_TRY(checkCount("outputs", given.output_count, arguments_.size()));
    NF_TRY(checkCount("cotangents", given.cotangent_count, plan->outputs().size()));
    return backward(given, *plan, launch);
  }

  /// Raises `needs` to what each pass needs.
  Status measure(ParameterSet gradients, bool accumulate, nf_needs &needs) const {
    auto widen = [&](const Call &, const Plan &plan) {
      needs.tape_bytes = std::max(needs.tape_bytes, plan.tapeBytes());
      needs.workspace_bytes = std::max(needs.workspace_bytes, plan.workspaceBytes());
      return Status();
    };
    NF_ASSIGN(plain, prepareForward(0));
    NF_TRY(forward({}, *plain, widen));
    if (gradients == 0)
      return {};
    NF_ASSIGN(taped, prepareForward(gradients));
    NF_TRY(forward({.gradients = gradients}, *taped, widen));
    NF_TRY(backward({.gradients = gradients}, *taped, widen));
    return accumulate ? backward({.gradients = gradients, .accumulate = 1}, *taped, widen)
                      : Status();
  }

  /// The same calls with odd addresses, which other programs serve, for the tensors that have none.
  /// They lie beside an argument, since a card refuses others, and nothing is read from them.
  DenseCall misaligned() const {
    DenseCall other = *this;
    for (const Argument &argument : arguments_)
      if (const auto *data = static_cast<const char *>(argument.tensor.data))
        other.boundary_ = data - reinterpret_cast<uintptr_t>(data) % kAlignment;
    return other;
  }

private:
  Argument at(const void *const *addresses, size_t index, TensorView view) const {
    const void *imagined = boundary_ ? boundary_ + byteWidth(view.dtype) : nullptr;
    view.data = const_cast<void *>(addresses ? addresses[index] : imagined);
    view.isReadOnly = false;
    return view;
  }

  Status checkCount(const char *what, size_t given, size_t needed) const {
    if (given == needed)
      return {};
    return invalidArgument("this call of " + function_.name() + " needs " + std::to_string(needed) +
                           " " + what + ", but " + std::to_string(given) + " were given");
  }

  template <typename Use>
  Status withPlan(const Call &call, Use use) const {
    NF_ASSIGN(plan, function_.prepare(call, device_));
    return use(call, *plan);
  }

  Function &function_;
  const Device &device_;
  std::span<const Argument> arguments_;
  const char *boundary_ = nullptr;
};

template <typename Use>
int withDenseCall(nf_function *function, const nf_device *device, const nf_dense_call *given,
                  Use use) {
  if (!function || !device || !given)
    return c::reportNull();
  const nf_call lists{given->arguments, given->argument_count};
  if (int failure = c::checkLists(&lists))
    return failure;
  if (!given->outputs && given->output_count != 0)
    return c::reportNull("the list of outputs");
  Scratch<Argument> arguments(given->argument_count);
  if (int failure = c::report(c::import(given->arguments, arguments)))
    return failure;
  return c::report(use(DenseCall(*function->value, device->value, arguments)));
}

} // namespace

int nf_run_dense(nf_function *function, const nf_device *device, const nf_dense_call *call,
                 const nf_resources *resources) {
  return withDenseCall(function, device, call, [&](const DenseCall &dense) {
    return dense.run(*call, resources ? c::resourcesOf(*resources) : Resources());
  });
}

int nf_measure_dense(nf_function *function, const nf_device *device, const nf_dense_call *call,
                     nf_needs *needs) {
  if (!needs)
    return c::reportNull();
  return withDenseCall(function, device, call, [&](const DenseCall &dense) {
    *needs = {};
    NF_TRY(dense.measure(call->gradients, call->accumulate != 0, *needs));
    // A bundle that has no program for odd addresses needs no memory for one.
    std::ignore = dense.misaligned().measure(call->gradients, call->accumulate != 0, *needs);
    return Status();
  });
}
