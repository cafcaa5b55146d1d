#include "DeviceContest.h"

#include "../../Runtime/DeviceBackend.h"
#include "../Cache/Digest.h"
#include "../Linker.h"
#include "Choices.h"

#include "normfuse/Runtime/Binding.h"
#include "normfuse/Runtime/Constant.h"

#include <algorithm>
#include <cmath>
#include <deque>

namespace nf::tuning {
namespace {

using Outcome = TuningStep::Outcome;

/// Long enough to hide the cost of reading a clock.
constexpr double kBatchSeconds = 5e-4;
/// A measurement is the fastest of a few batches, since whatever interrupts one only slows it.
/// Long calls get fewer.
constexpr size_t kMostBatches = 4;
/// On a card the calls are the nodes of a graph, which is slow to build.
constexpr double kMostCallsOnCard = 256, kMostCallsOnCPU = 16384;
/// What a call counts as if the clock cannot see it.
constexpr double kLeastSeconds = 1e-9;

class OneProgram final : public ProgramSource {
public:
  explicit OneProgram(Variant variant)
      : variant_(std::make_shared<const Variant>(std::move(variant))) {}

  Result<Selection> select(const Call &call, const DeviceInfo &device) override {
    NF_ASSIGN(symbols, bind(variant_->program, call, device));
    if (!symbols)
      return Status(StatusCode::Internal, "its program refuses the call");
    return Selection{variant_, std::move(*symbols)};
  }
  Result<cpu::Image> loadImage(const Program &program) override { return linkIntoProcess(program); }

private:
  std::shared_ptr<const Variant> variant_;
};

class Repeated final : public Commands {
public:
  Repeated(size_t count, std::function<Status(Stream)> work)
      : count_(count), work_(std::move(work)) {}
  size_t size() const override { return count_; }
  Status run(size_t, Stream stream) const override { return work_(stream); }

private:
  size_t count_;
  std::function<Status(Stream)> work_;
};

/// The same for two plans that run the same code in the same way.
std::string fingerprintOf(const Plan &plan) {
  const Program &program = plan.variant().program;
  std::string text = program.code;
  for (const Plan::Step &step : plan.steps()) {
    const Launch &launch = program.launches[step.launch];
    for (int64_t number : {step.tasks, step.threads, launch.sharedBytes, launch.cluster})
      text += " " + std::to_string(number);
    for (int64_t word : step.words)
      text += " " + std::to_string(word);
  }
  return cache::digestOf(text);
}

} // namespace

/// A schedule that is ready to run.
class DeviceContest::Entrant {
public:
  Entrant(const Subject &subject, Variant variant)
      : function_(subject.function.name, subject.function.parameters,
                  std::make_unique<OneProgram>(std::move(variant))),
        arguments_(subject.call.arguments.begin(), subject.call.arguments.end()),
        call_(subject.call) {
    // The caller's Constant would keep every candidate's packed copy for good.
    for (Argument &argument : arguments_)
      if (argument.constant)
        argument = constants_.emplace_back(argument.tensor);
    call_.arguments = arguments_;
    resources_.tape = subject.tape;
  }

  Status prepare(const Device &device) {
    NF_ASSIGN(plan, function_.prepare(call_, device));
    NF_ASSIGN(workspace, Buffer::allocate(device, plan->workspaceBytes()));
    plan_ = plan;
    workspace_ = workspace;
    resources_.workspace = {workspace.data(), workspace.bytes()};
    return {};
  }

  const Plan &plan() const { return *plan_; }
  const Call &call() const { return call_; }
  const Resources &resources() const { return resources_; }

  Status run(Stream stream = nullptr) const {
    Resources resources = resources_;
    resources.stream = stream;
    return plan_->run(call_, resources);
  }

  /// On a card the calls are one graph, between two events, so the host's speed plays no part.
  Result<double> time(size_t calls, size_t timedBatches) {
    DeviceBackend &backend = plan_->device().backend();
    const Repeated batch(calls, [&](Stream stream) { return run(stream); });
    // The first batch fills the caches, and keeps a card busy while the next is queued.
    const Repeated batches(1 + timedBatches,
                           [&](Stream stream) { return replayer_->submit(batch, {}, stream); });
    if (std::exchange(replayedCalls_, calls) != calls) {
      replayer_ = backend.makeReplayer();
      NF_TRY(replayer_->submit(batch, {}, nullptr)); // The one after the first builds the graph.
    }
    NF_ASSIGN(times, backend.time(batches, nullptr));
    if (times.size() != batches.size())
      return Status(StatusCode::Unavailable,
                    "the driver of " + plan_->device().name() + " has no clock to tune by");
    const double fastest =
        std::ranges::min(std::span(times).subspan(1), {}, &Profile::Interval::length).length;
    return std::max(fastest / static_cast<double>(calls), kLeastSeconds);
  }

private:
  Function function_;
  std::deque<Constant> constants_;
  std::vector<Argument> arguments_;
  Call call_;
  std::shared_ptr<const Plan> plan_;
  Buffer workspace_;
  Resources resources_;
  std::unique_ptr<Replayer> replayer_;
  size_t replayedCalls_ = 0;
};

DeviceContest::DeviceContest(const Subject &subject) : subject_(subject) {}
DeviceContest::~DeviceContest() = default;

Result<std::unique_ptr<DeviceContest>> DeviceContest::create(const Subject &subject) {
  std::unique_ptr<DeviceContest> contest(new DeviceContest(subject));
  NF_ASSIGN(entrant, contest->load(subject.plan.variant().program));
  const TargetOptions &target = subject.request.target;
  const bool isOnCPU = target.target == Target::CPU;
  const bool roundsOperands = !isOnCPU && target.precision == Precision::TF32;
  NF_ASSIGN(outputs, Outputs::record(entrant->plan(), entrant->call(), entrant->resources(),
                                     roundsOperands ? roundingBound(DType::F16) : 0));
  contest->outputs_ = std::move(outputs);
  contest->seen_[fingerprintOf(entrant->plan())] = {};
  contest->entrants_[{}] = std::move(entrant);

  NF_ASSIGN(seconds, contest->time({}));
  const double calls =
      std::min(std::ceil(kBatchSeconds / seconds), isOnCPU ? kMostCallsOnCPU : kMostCallsOnCard);
  contest->calls_ = static_cast<size_t>(calls);
  contest->batches_ =
      static_cast<size_t>(std::ceil(kMostBatches * std::min(kBatchSeconds / seconds, 1.0)));
  return std::move(contest);
}

Result<std::unique_ptr<DeviceContest::Entrant>> DeviceContest::load(Program program) const {
  Variant variant = subject_.plan.variant();
  variant.program = std::move(program);
  auto entrant = std::make_unique<Entrant>(subject_, std::move(variant));
  NF_TRY(entrant->prepare(subject_.plan.device()));
  return std::move(entrant);
}

/// What the manual already lets vary between calls, and no more.
Leeway DeviceContest::leewayOf(const SymbolValues &schedule) const {
  if (subject_.kinds.products || subject_.kinds.chains)
    return Leeway::All;
  const bool changesWorkers =
      subject_.request.target.target != Target::CPU || schedule.contains("grain");
  return changesWorkers ? Leeway::Totals : Leeway::None;
}

Result<std::optional<Contest::Exclusion>> DeviceContest::enter(const SymbolValues &schedule) {
  auto exclude = [](Outcome outcome, std::string reason) {
    return std::optional(Exclusion{outcome, std::move(reason)});
  };
  Request request = subject_.request;
  request.target.schedule = schedule;
  for (const auto &[name, value] : schedule)
    if (mayReorderStatistics(request.target.target, subject_.kinds, name))
      return exclude(Outcome::Refused, name + " could make a sample's bits depend on its batch");

  Result<Program> program = compile(subject_.source, request);
  Result<std::unique_ptr<Entrant>> loaded = program ? load(std::move(*program)) : program.status();
  if (!loaded)
    return exclude(Outcome::Refused, loaded.status().message());
  const Entrant &entrant = **loaded;
  if (auto [first, isNew] = seen_.emplace(fingerprintOf(entrant.plan()), schedule); !isNew)
    return exclude(Outcome::SameCode, "the same code as " + scheduleText(first->second));

  NF_TRY(outputs_->spoil());
  const Status launched = entrant.run();
  // A card goes on after it refuses a launch, but not after a fault.
  if (Status waited = subject_.plan.device().synchronize(); !waited)
    return Status(waited.code(), "with " + scheduleText(schedule) + ": " + waited.message());
  if (!launched)
    return exclude(Outcome::Refused, launched.message());
  NF_ASSIGN(mismatch, outputs_->firstMismatch(leewayOf(schedule)));
  if (mismatch)
    return exclude(Outcome::OtherResults, *mismatch + " differs from the default's");
  entrants_[schedule] = std::move(*loaded);
  return std::optional<Exclusion>();
}

Result<double> DeviceContest::time(const SymbolValues &schedule) {
  NF_TRY(outputs_->restore()); // A State could otherwise drift to slow values, such as subnormals.
  return entrants_.at(schedule)->time(calls_, batches_);
}

void DeviceContest::withdraw(const SymbolValues &schedule) { entrants_.erase(schedule); }

Status DeviceContest::finish(bool isRun) {
  NF_TRY(outputs_->restore());
  if (isRun)
    NF_TRY(entrants_.at({})->run());
  return subject_.plan.device().synchronize();
}

} // namespace nf::tuning
