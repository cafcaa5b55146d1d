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

/// Describes the tensors of a dense call, at the addresses given or else at aligned ones.
class DenseCall {
public:
  DenseCall(Function &function, const Device &device, std::span<const Argument> arguments)
      : function_(function), device_(device), arguments_(arguments) {}

  PlanOrError prepareForward(ParameterSet gradients) const {
    return function_.prepare({arguments_, gradients}, device_);
  }

  /// Calls `use` with the forward call and its plan.
  template <typename Use>
  Status forward(const nf_dense_call &given, Use use) const {
    NF_ASSIGN(aligned, prepareForward(given.gradients));
    NF_TRY(checkCount("outputs", given.output_count, aligned->outputs().size()));
    Scratch<Argument> results(given.output_count);
    for (const Plan::Output &result : aligned->outputs())
      results[result.index] = at(given.outputs[result.index], result.view);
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
      Argument &cotangent = cotangents[result.index];
      cotangent = at(given.cotangents ? given.cotangents[result.index] : nullptr, result.view);
      cotangent.tensor.dtype = usualCotangentType(result.view.dtype, variant.signature);
    }
    const ParameterSet caches = function_.caches(arguments_);
    for (size_t i = 0; i < std::min(arguments_.size(), kMaxParameters); ++i) {
      const auto *form = std::get_if<TensorForm>(&variant.signature.arguments[i]);
      if (!form || !contains(given.gradients, i))
        continue;
      TensorView view = denseIn(form->layout.order, arguments_[i].tensor);
      view.dtype = contains(caches, i) ? usualCacheGradientType(view.dtype) : view.dtype;
      gradients[i] = at(given.outputs ? given.outputs[i] : nullptr, view);
    }
    const ParameterSet added = given.accumulate ? given.gradients : caches & given.gradients;
    return withPlan({arguments_, given.gradients, gradients, &forward, cotangents, added}, use);
  }

  Status run(const nf_dense_call &given, const Resources &resources) const {
    auto launch = [&](const Call &call, const Plan &plan) { return plan.run(call, resources); };
    if (!given.cotangents)
      return forward(given, launch);
    NF_ASSIGN(plan, prepareForward(given.gradients));
    NF_TRY(checkCount("outputs", given.output_count, arguments_.size()));
    NF_TRY(checkCount("cotangents", given.cotangent_count, plan->outputs().size()));
    return backward(given, *plan, launch);
  }

  Status measure(ParameterSet gradients, bool accumulate, nf_needs &needs) const {
    NF_ASSIGN(plain, prepareForward(0));
    needs = {plain->tapeBytes(), plain->workspaceBytes()};
    if (gradients == 0)
      return {};
    NF_ASSIGN(taped, prepareForward(gradients));
    needs = {taped->tapeBytes(), std::max(needs.workspace_bytes, taped->workspaceBytes())};
    auto widen = [&](const Call &, const Plan &plan) {
      needs.workspace_bytes = std::max(needs.workspace_bytes, plan.workspaceBytes());
      return Status();
    };
    NF_TRY(backward({.gradients = gradients}, *taped, widen));
    return accumulate ? backward({.gradients = gradients, .accumulate = 1}, *taped, widen)
                      : Status();
  }

private:
  static Argument at(const void *address, TensorView view) {
    view.data = const_cast<void *>(address);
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
    return dense.measure(call->gradients, call->accumulate != 0, *needs);
  });
}
