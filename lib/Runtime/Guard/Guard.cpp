#include "Guard.h"

#include "HostCall.h"
#include "Verdict.h"

#include "normfuse/Runtime/Latch.h"

#include <algorithm>

namespace nf {
namespace {

using guard::HostCall;

/// A refused launch has done nothing, so only those before the last can leave a slot half done.
bool isUsedBeforeLastLaunch(const Plan &plan, size_t slot) {
  const std::vector<Plan::Step> &steps = plan.steps();
  auto uses = [&](const Plan::Step &step) {
    return std::ranges::count(step.patches, slot, &Plan::Step::Patch::from) != 0 ||
           std::ranges::any_of(step.tensors, [&](auto &map) { return map.place.slot == slot; });
  };
  return !steps.empty() && std::any_of(steps.begin(), steps.end() - 1, uses);
}

Status makeBackups(const Plan &plan, const Resources &resources, std::span<const int64_t> values) {
  for (const Plan::Backup &backup : plan.backups()) {
    const TensorView::Extent extent = plan.slots()[backup.slot].extent;
    NF_TRY(plan.device().backend().enqueueCopy(
        backup.addressIn(resources), reinterpret_cast<void *>(values[backup.slot] + extent.begin),
        extent.bytes(), /*isFromHost=*/false, resources.stream));
  }
  return {};
}

std::string nameOf(const Plan &plan) {
  return (plan.variant().isBackward ? "the backward pass of " : "") +
         plan.variant().program.function;
}

} // namespace

Guard::Needs Guard::needsOf(const Plan &plan, const Plan *forward) const {
  const std::vector<Parameter> &parameters = standby_->host->parameters();
  // The host cannot read a device's tape, so its backward pass starts again from the arguments.
  const bool hasBackward = !forward && plan.variant().differentiable != 0;
  Needs needs;
  for (size_t i = 0; i < parameters.size() && (forward || hasBackward); ++i)
    if (!parameters[i].isState || parameters[i].isCache)
      needs.arguments |= (forward ? *forward : plan).readArguments() & only(i);

  for (size_t index = 0; index < plan.slots().size(); ++index) {
    const Plan::Slot &slot = plan.slots()[index];
    if (slot.home != Plan::Slot::Home::Call || !slot.isRead || slot.extent.bytes() == 0)
      continue;
    const bool isArgument = slot.operand->role == Operand::Role::Parameter;
    if (isArgument && parameters[slot.operand->index].isCache)
      continue; // To append the same rows again does no harm.
    if (hasBackward && isArgument && parameters[slot.operand->index].isState)
      needs.slotsOnTape.push_back(index);
    else if (slot.isWritten && isUsedBeforeLastLaunch(plan, index))
      needs.slotsInWorkspace.push_back(index);
  }
  return needs;
}

Status Guard::run(const Plan &plan, const Call &call, const Resources &resources,
                  std::span<const int64_t> values, Loan &loan) const {
  const Device &device = plan.device();
  const bool isOff = isLatchedOff(device);
  if (!plan.steps().empty() && (isOff || !isTrusted_) &&
      device.backend().isCapturing(resources.stream))
    return invalidArgument(nameOf(plan) + " is guarded, and cannot be captured in a CUDA graph " +
                           (isOff ? "since " + device.name() + " is switched off"
                                  : "before it is checked; make the call once outside the graph"));
  NF_TRY(makeBackups(plan, resources, values));
  if (plan.steps().empty())
    return {};
  if (!isOff && !isTrusted_)
    return runChecked(plan, call, resources, values, loan);

  Status launched;
  if (!isOff) {
    launched = run(plan, values, resources.stream);
    if (launched || device.backend().isCapturing(resources.stream))
      return launched;
  }
  const Result<HostCall> host = HostCall::fetch(*standby_, plan, call, resources);
  loan = {};
  const Status fatal = latchOffIfRefused(device, launched, resources.stream);
  if (!fatal && host)
    (void)host->restore();
  NF_TRY(fatal);
  NF_TRY(host.status());
  const Result<HostCall::Outcome> outcome = host->run();
  NF_TRY(outcome ? host->deliver(*outcome) : host->restore());
  return outcome.status();
}

Status Guard::runChecked(const Plan &plan, const Call &call, const Resources &resources,
                         std::span<const int64_t> values, Loan &loan) const {
  // The host goes first, so that a failure there leaves the device's memory as it was.
  NF_ASSIGN(host, HostCall::fetch(*standby_, plan, call, resources));
  NF_ASSIGN(wanted, host.run());
  const Status launched = run(plan, values, resources.stream);
  const Result<HostCall::Outcome> got = launched ? host.fetchOutcome() : launched;
  loan = {};
  if (!got) {
    if (Status fatal = latchOffIfRefused(plan.device(), got.status(), resources.stream); !fatal) {
      (void)host.restore(); // If the memory is still there.
      return fatal;
    }
  } else if (const guard::Verdict verdict = guard::judge(host, *got, wanted); verdict.mistake) {
    latchOff(plan.device(), nameOf(plan) + " gave a wrong result: " + *verdict.mistake);
  } else if (!verdict.isInDoubt) {
    isTrusted_ = true;
    return {};
  }
  return host.deliver(wanted);
}

} // namespace nf
