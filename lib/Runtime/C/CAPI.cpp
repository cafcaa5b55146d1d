#include "normfuse/Runtime/C/Handles.h"

#include "normfuse/Runtime/CPU/ThreadPool.h"
#include "normfuse/Runtime/Scratch.h"
#include "normfuse/Simulator/Simulator.h"

#include <algorithm>

using namespace nf;
using namespace nf::c;

namespace {

template <typename Handle, typename T>
int give(Result<T> result, Handle **handle) {
  if (!handle)
    return reportNull();
  *handle = result ? new Handle{std::move(*result)} : nullptr;
  return report(result.status());
}

int giveOpened(const Device &device, nf_device **handle) {
  Result<DeviceInfo> info = device.info();
  return give(info ? Result<Device>(device) : info.status(), handle);
}

nf_argument exported(const Argument &argument) {
  const TensorView &view = argument.tensor;
  nf_argument result{static_cast<int32_t>(argument.kind),
                     static_cast<int32_t>(view.dtype),
                     view.rank,
                     0,
                     nullptr,
                     {},
                     {},
                     argument.real,
                     argument.integer};
  std::ranges::copy(view.sizes, result.sizes);
  std::ranges::copy(view.strides, result.strides);
  return result;
}

/// Calls `use` with the call and its plan.
template <typename Use>
Status withPlan(Function &function, const Device &device, const nf_call &given, Use use) {
  Scratch<Argument> arguments(given.argument_count), outputs(given.output_count),
      cotangents(given.cotangent_count);
  NF_TRY(import(given.arguments, arguments));
  NF_TRY(import(given.outputs, outputs));
  NF_TRY(import(given.cotangents, cotangents));
  Call call{arguments,  given.gradients,
            outputs,    given.forward ? given.forward->value.get() : nullptr,
            cotangents, given.accumulated};
  NF_ASSIGN(plan, function.prepare(call, device));
  return use(call, plan);
}

} // namespace

const char *nf_last_error() { return lastError(); }

void nf_set_num_threads(int threads) { setThreadCount(threads); }

int nf_device_open(const char *name, nf_device **device) {
  if (!name)
    return reportNull();
  Result<Device> parsed = Device::parse(name);
  return parsed ? giveOpened(*parsed, device) : give(std::move(parsed), device);
}

int nf_device_simulate(int major, int minor, int multiprocessors, uint64_t seed,
                       nf_device **device) {
  sim::Card card = major < 9 ? sim::Card::sm80(multiprocessors) : sim::Card::sm90(multiprocessors);
  card.major = major;
  card.minor = minor;
  return giveOpened(Device::sim({card, seed}), device);
}

const char *nf_device_target(const nf_device *device) {
  return device ? nameOf(device->value.infoOrTypical().target).data() : nullptr;
}

void nf_device_free(nf_device *device) { delete device; }

int nf_bundle_load(const char *path, nf_bundle **bundle) {
  return path ? give(Bundle::load(path), bundle) : reportNull();
}

int nf_bundle_read(const void *bytes, size_t size, nf_bundle **bundle) {
  return bytes ? give(Bundle::deserialize({static_cast<const char *>(bytes), size}), bundle)
               : reportNull();
}

const char *nf_bundle_function_name(const nf_bundle *bundle, size_t index) {
  return bundle && index < bundle->value.entries.size() ? bundle->value.entries[index].name.c_str()
                                                        : nullptr;
}

int nf_bundle_function(const nf_bundle *bundle, const char *name, nf_function **function) {
  return bundle && name ? give(bundle->value.function(name), function) : reportNull();
}

void nf_bundle_free(nf_bundle *bundle) { delete bundle; }

const char *nf_function_parameter_name(const nf_function *function, size_t index) {
  if (!function || index >= function->value->parameters().size())
    return nullptr;
  return function->value->parameters()[index].name.c_str();
}

int nf_function_parameter_default(const nf_function *function, size_t index, nf_argument *value) {
  if (!value || !nf_function_parameter_name(function, index))
    return 0;
  const Parameter &parameter = function->value->parameters()[index];
  if (!parameter.defaultValue)
    return 0;
  *value = exported(Argument::of(*parameter.defaultValue).passedTo(parameter));
  return 1;
}

void nf_function_free(nf_function *function) { delete function; }

int nf_prepare(nf_function *function, const nf_device *device, const nf_call *call,
               nf_plan **plan) {
  if (!function || !device || !plan)
    return reportNull();
  *plan = nullptr;
  if (int failure = checkLists(call))
    return failure;
  return report(withPlan(*function->value, device->value, *call, [&](const Call &, auto &found) {
    *plan = new nf_plan{found};
    return Status();
  }));
}

const char *nf_plan_output(const nf_plan *plan, size_t n, size_t *position, nf_argument *output) {
  if (!plan || n >= plan->value->outputs().size())
    return nullptr;
  const Plan::Output &found = plan->value->outputs()[n];
  if (position)
    *position = found.index;
  if (output)
    *output = exported(found.view);
  return found.label.c_str();
}

const char *nf_plan_schedule(const nf_plan *plan, size_t n) {
  if (!plan || n >= plan->value->steps().size())
    return nullptr;
  return plan->value->variant().program.launches[plan->value->steps()[n].launch].schedule.c_str();
}

size_t nf_plan_tape_bytes(const nf_plan *plan) { return plan ? plan->value->tapeBytes() : 0; }
size_t nf_plan_workspace_bytes(const nf_plan *plan) {
  return plan ? plan->value->workspaceBytes() : 0;
}
int64_t nf_plan_bytes_moved(const nf_plan *plan) { return plan ? plan->value->bytesMoved() : 0; }
void nf_plan_free(nf_plan *plan) { delete plan; }

int nf_run(nf_function *function, const nf_device *device, const nf_call *call,
           const nf_resources *given) {
  if (!function || !device)
    return reportNull();
  if (int failure = checkLists(call))
    return failure;
  Resources resources = given ? resourcesOf(*given) : Resources();
  return report(
      withPlan(*function->value, device->value, *call,
               [&](const Call &prepared, auto &plan) { return plan->run(prepared, resources); }));
}
