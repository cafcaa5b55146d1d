#include "HostCall.h"

#include "../DeviceBackend.h"
#include "Elements.h"

#include "normfuse/Runtime/CPU/ThreadPool.h"

#include <cmath>
#include <cstring>
#include <pmmintrin.h>
#include <random>

namespace nf::guard {
namespace {

/// FLOPs and bytes. The interpreter keeps every value in f64, and must not exhaust the memory.
constexpr int64_t kMostWorkForReference = int64_t{1} << 26;

TensorView::Extent extentOf(const TensorView &view) {
  return view.extent().value_or(TensorView::Extent());
}

char *startOf(const TensorView &view) {
  return static_cast<char *>(view.data) + extentOf(view).begin;
}

/// `view`, or its backup if `plan` has one in the given resources.
TensorView earlier(TensorView view, const Plan &plan, Operand::Role role, size_t index,
                   const Resources &resources) {
  for (const Plan::Backup &backup : plan.backups()) {
    const Plan::Slot &slot = plan.slots()[backup.slot];
    if (slot.operand->role == role && std::cmp_equal(slot.operand->index, index))
      view.data = backup.addressIn(resources) - slot.extent.begin;
  }
  return view;
}

/// The tensors of one run on the host.
class Copies {
public:
  explicit Copies(Nudge nudge) : size_(nudge.size), random_(nudge.seed) {}

  /// Replaces each tensor that is to be written or nudged with a copy.
  Status take(std::vector<Argument> &arguments, ParameterSet written, HostCall::Outcome &updated) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool isWritten = i < kMaxParameters && contains(written, i);
      if (!arguments[i].isTensor() || (size_ == 0 && !isWritten))
        continue;
      NF_ASSIGN(copy, Tensor::upload(Device::cpu(), arguments[i].tensor));
      if (size_ != 0 && isFloat(copy.dtype))
        nudge(copy);
      arguments[i] = (isWritten ? updated : others_).emplace_back(copy);
    }
    return {};
  }

private:
  void nudge(const TensorView &view) {
    std::uniform_real_distribution<double> draw(-1, 1);
    char *start = startOf(view);
    for (int64_t at = 0, end = extentOf(view).bytes(); at < end; at += byteWidth(view.dtype)) {
      const double drawn = draw(random_), fraction = size_ * (drawn + std::copysign(1, drawn));
      storeElement(view.dtype, start + at, loadElement(view.dtype, start + at) * (1 + fraction));
    }
  }

  double size_;
  std::mt19937_64 random_;
  std::vector<Tensor> others_;
};

/// The floating-point mode is a thread's own, so a run that changes it stays on its thread.
const Device &callingThread() {
  struct Pool final : ThreadPool {
    void parallelFor(int, Work work, void *context) override { work(context, 0, 1); }
    int preferredThreads() const override { return 1; }
  };
  // Never destroyed, so that it can be used while the process exits.
  static const auto *device = new Device(Device::cpu(std::make_shared<Pool>()));
  return *device;
}

/// Gives memory to the outputs that `call` lacks, and appends all of them to `outcome`.
Status runOnHost(const Plan &plan, Call call, const Buffer &tape, bool flushes,
                 HostCall::Outcome &outcome) {
  std::vector<Argument> outputs(call.outputs.begin(), call.outputs.end());
  outputs.resize(call.forward ? call.arguments.size() : plan.outputs().size());
  for (const Plan::Output &output : plan.outputs()) {
    const Argument &total = outputs[output.index];
    NF_ASSIGN(tensor, total.isTensor() ? Tensor::upload(Device::cpu(), total.tensor)
                                       : Tensor::allocate(Device::cpu(), output.view));
    outputs[output.index] = outcome.emplace_back(tensor);
  }
  call.outputs = outputs;
  Resources resources;
  resources.tape = {tape.data(), tape.bytes()};
  const unsigned mode = _mm_getcsr();
  _mm_setcsr(flushes ? mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON : mode);
  Status status = plan.run(call, resources);
  _mm_setcsr(mode);
  return status;
}

} // namespace

Result<HostCall> HostCall::fetch(const Standby &standby, const Plan &plan, const Call &call,
                                 const Resources &resources) {
  HostCall host;
  host.standby_ = &standby;
  host.plan_ = &plan;
  host.forward_ = call.forward ? call.forward : &plan;
  host.stream_ = resources.stream;
  host.gradients_ = call.gradients;
  host.accumulated_ = call.accumulated;
  NF_TRY(plan.device().synchronize(resources.stream));
  NF_TRY(host.fetchOutputs(call, resources));
  NF_TRY(host.fetchArguments(call, resources));
  if (call.forward)
    return host;
  for (const Plan::Pinned &pinned : plan.pinned()) {
    host.targets_.push_back({pinned.name, pinned.view});
    host.targets_.back().onDevice.data = static_cast<char *>(resources.tape.data) + pinned.offset;
  }
  return host;
}

Status HostCall::fetchOutputs(const Call &call, const Resources &resources) {
  for (const Plan::Output &output : plan_->outputs()) {
    Target target{(call.forward ? "grad." : "") + output.label, call.outputs[output.index].tensor};
    if (call.forward && contains(accumulated_, output.index)) {
      NF_ASSIGN(total, hold(earlier(target.onDevice, *plan_, Operand::Role::Gradient, output.index,
                                    resources),
                            /*isNeeded=*/true));
      target.before = total;
    }
    targets_.push_back(std::move(target));
  }
  return {};
}

Status HostCall::fetchArguments(const Call &call, const Resources &resources) {
  arguments_.assign(call.arguments.begin(), call.arguments.end());
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (!arguments_[i].isTensor())
      continue;
    const TensorView given = arguments_[i].tensor;
    const TensorView source = earlier(given, *forward_, Operand::Role::Parameter, i, resources);
    const bool isUpdated = contains(plan_->updatedArguments(), i);
    NF_ASSIGN(copy, hold(source, isUpdated || contains(plan_->readArguments(), i) ||
                                     source.data != given.data));
    arguments_[i] = copy;
    if (isUpdated)
      targets_.push_back({standby_->host->parameters()[i].name, given, copy});
  }
  for (const Argument &cotangent : call.cotangents) {
    cotangents_.emplace_back();
    if (!cotangent.isTensor())
      continue;
    NF_ASSIGN(copy, hold(cotangent.tensor, /*isNeeded=*/cotangent.tensor.data != nullptr));
    cotangents_.back() = copy;
  }
  return {};
}

/// The memory of a tensor that no program reads may be gone, so zeros stand for it.
Result<TensorView> HostCall::hold(const TensorView &view, bool isNeeded) {
  NF_ASSIGN(copy, isNeeded ? download(view) : Tensor::allocate(Device::cpu(), view));
  if (const int64_t bytes = extentOf(copy).bytes(); !isNeeded && bytes != 0)
    std::memset(startOf(copy), 0, bytes);
  return TensorView(memory_.emplace_back(copy));
}

Result<Tensor> HostCall::download(const TensorView &view) const {
  NF_ASSIGN(copy, Tensor::allocate(Device::cpu(), view));
  if (const int64_t bytes = extentOf(view).bytes(); bytes != 0)
    NF_TRY(plan_->device().backend().download(startOf(copy), startOf(view), bytes, stream_));
  return copy;
}

/// In runs of adjacent elements: what lies between them is somebody else's.
Status HostCall::upload(const TensorView &onDevice, const TensorView &host) const {
  const int64_t count = host.elementCount(), width = byteWidth(host.dtype);
  const bool isOneRun = isDense(onDevice) && host.isLaidOutAs(onDevice);
  for (int64_t first = 0, length = 0; first < count; first += length) {
    char *to = addressOf(onDevice, first), *from = addressOf(host, first);
    length = isOneRun ? count : 1;
    while (first + length < count && addressOf(onDevice, first + length) == to + length * width &&
           addressOf(host, first + length) == from + length * width)
      ++length;
    NF_TRY(plan_->device().backend().enqueueCopy(to, from, length * width, /*isFromHost=*/true,
                                                 stream_));
  }
  return {};
}

Result<HostCall::Outcome> HostCall::run(Nudge nudge) const {
  std::vector<Argument> arguments = arguments_, cotangents = cotangents_;
  Copies copies(nudge);
  Outcome outcome, states;
  NF_TRY(copies.take(arguments, forward_->updatedArguments(), states));
  NF_TRY(copies.take(cotangents, 0, states));

  Function &function = *standby_->host;
  const Device host = nudge.flushes ? callingThread() : Device::cpu();
  Call call{arguments, forward_->variant().differentiable};
  NF_ASSIGN(forward, function.prepare(call, host));
  NF_ASSIGN(tape, Buffer::allocate(Device::cpu(), forward->tapeBytes()));
  NF_TRY(runOnHost(*forward, call, tape, nudge.flushes, outcome));
  if (plan_ == forward_) {
    outcome.insert(outcome.end(), states.begin(), states.end());
    for (const Plan::Pinned &onDevice : plan_->pinned()) {
      NF_ASSIGN(pinned, forward->findPinned(onDevice.name));
      pinned.view.data = static_cast<char *>(tape.data()) + pinned.offset;
      NF_ASSIGN(copy, Tensor::upload(Device::cpu(), pinned.view));
      outcome.push_back(copy);
    }
    return outcome;
  }

  std::vector<Argument> totals(arguments.size());
  for (size_t i = 0; const Plan::Output &gradient : plan_->outputs())
    if (const Target &target = targets_[i++]; contains(accumulated_, gradient.index))
      totals[gradient.index] = target.before;
  call = {arguments, gradients_, totals, forward.get(), cotangents, accumulated_};
  NF_ASSIGN(backward, function.prepare(call, host));
  outcome.clear();
  NF_TRY(runOnHost(*backward, call, tape, nudge.flushes, outcome));
  return outcome;
}

Standby::Values HostCall::runReference() const {
  const bool isBackward = plan_ != forward_;
  auto workOf = [](const Plan &plan) { return plan.flops() + plan.bytesMoved(); };
  // The reference knows nothing of the gradients that later steps left for a Cache.
  if (workOf(*plan_) + (isBackward ? workOf(*forward_) : 0) > kMostWorkForReference ||
      (isBackward && !forward_->appends().empty()))
    return {};
  Result<Standby::Values> exact =
      standby_->reference(arguments_, cotangents_, isBackward ? gradients_ : 0);
  if (!exact)
    return {};
  for (size_t i = 0; isBackward && i < exact->size(); ++i)
    if (const TensorView &total = targets_[i].before; total.data)
      for (int64_t element = 0; double &value : (*exact)[i])
        value += valueOf(total, element++);
  return *std::move(exact);
}

Result<HostCall::Outcome> HostCall::fetchOutcome() const {
  Outcome outcome;
  for (const Target &target : targets_) {
    NF_ASSIGN(copy, download(target.onDevice));
    outcome.push_back(copy);
  }
  return outcome;
}

Status HostCall::deliver(const Outcome &outcome) const {
  for (size_t i = 0; i < targets_.size(); ++i)
    NF_TRY(upload(targets_[i].onDevice, outcome[i]));
  return plan_->device().synchronize(stream_);
}

Status HostCall::restore() const {
  for (const Target &target : targets_)
    if (target.before.data)
      NF_TRY(upload(target.onDevice, target.before));
  return plan_->device().synchronize(stream_);
}

} // namespace nf::guard
