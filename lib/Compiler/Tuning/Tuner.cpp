#include "Tuner.h"

#include "../JitPrograms.h"
#include "Choices.h"
#include "DeviceContest.h"

#include "normfuse/Runtime/Binding.h"

#include <algorithm>
#include <chrono>
#include <random>

namespace nf::tuning {
namespace {

double steadySeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string classOf(const TunedSchedule &tuned) {
  std::string text;
  for (const auto &[name, least] : tuned.least) {
    const int64_t most = tuned.most.at(name);
    text += (text.empty() ? "" : ", ") + name + "=" + std::to_string(least) +
            (most == least ? "" : ".." + std::to_string(most));
  }
  return text;
}

class Tuner {
public:
  Tuner(const CachedSource &source, const FunctionDeclaration &function,
        const TargetOptions &target, const Device &device, const TuningOptions &options)
      : source_(source), declared_(function), device_(device), options_(options),
        clock_(options.clock ? options.clock : steadySeconds), start_(clock_()) {
    auto programs = std::make_unique<JitPrograms>(source.untuned(), function, target);
    programs_ = programs.get();
    function_ = std::make_shared<Function>(function.name, function.parameters, std::move(programs));
  }

  Result<std::vector<TunedPass>> run(List<Argument> given) {
    arguments_.resize(declared_.parameters.size());
    NF_TRY(Kernel(function_, device_).complete(given, arguments_));
    NF_ASSIGN(checked, function_->prepare({arguments_}, device_));
    NF_ASSIGN(gradients, gradientsOf(*checked));
    NF_TRY(copyStates());
    programsLeft_ = gradients == 0 ? 1 : 3;

    Call call{arguments_};
    NF_ASSIGN(inference, function_->prepare(call, device_));
    std::vector<Argument> results(inference->outputs().size());
    NF_TRY(allocate(*inference, results));
    call.outputs = results;
    NF_TRY(tuneProgram(TunedProgram::Inference, *inference, call));
    if (gradients == 0)
      return passes_;

    call.gradients = gradients;
    NF_ASSIGN(forward, function_->prepare(call, device_));
    NF_ASSIGN(tape, Buffer::allocate(device_, forward->tapeBytes()));
    tape_ = tape;
    NF_TRY(tuneProgram(TunedProgram::Forward, *forward, call));

    NF_ASSIGN(cotangents, cotangentsFor(*forward));
    call = {arguments_, gradients, {}, forward.get(), cotangents};
    std::vector<Argument> outputs = assumeCacheBuffers(call);
    NF_ASSIGN(backward, function_->prepare(call, device_));
    NF_TRY(allocate(*backward, outputs));
    call.outputs = outputs;
    NF_TRY(tuneProgram(TunedProgram::Backward, *backward, call));
    return passes_;
  }

private:
  Result<ParameterSet> gradientsOf(const Plan &plan) const {
    if (!options_.backward || std::ranges::count(plan.variant().isResultDifferentiable, true) == 0)
      return ParameterSet{0};
    if (options_.gradients.empty())
      return function_->differentiable(arguments_);
    ParameterSet named = function_->caches(arguments_);
    for (const std::string &name : options_.gradients) {
      NF_ASSIGN(position, function_->positionOf(name));
      named |= only(position);
    }
    NF_TRY(function_->prepare({arguments_, named}, device_).status()); // Fails before any search.
    return named;
  }

  Status copyStates() {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (!declared_.parameters[i].isState || !arguments_[i].isTensor())
        continue;
      NF_ASSIGN(host, Tensor::download(device_, arguments_[i].tensor));
      NF_ASSIGN(copy, Tensor::upload(device_, host));
      arguments_[i] = owned_.emplace_back(copy);
    }
    return {};
  }

  /// A tensor of values from -1 to 1, which are the same in every run.
  Result<Argument> randomLike(const TensorView &like) {
    NF_ASSIGN(host, Tensor::allocate(Device::cpu(), like));
    const TensorView::Extent extent = *host.extent();
    for (int64_t at = extent.begin; at < extent.end; at += byteWidth(like.dtype))
      storeElement(like.dtype, static_cast<char *>(host.data) + at,
                   static_cast<double>(random_()) * 0x1p-30 - 1);
    NF_ASSIGN(tensor, device_.usesHostMemory() ? host : Tensor::upload(device_, host));
    return Argument(owned_.emplace_back(tensor));
  }

  Result<std::vector<Argument>> cotangentsFor(const Plan &forward) {
    std::vector<Argument> cotangents(forward.outputs().size());
    for (const Plan::Output &result : forward.outputs()) {
      if (!forward.variant().isResultDifferentiable[result.index])
        continue;
      TensorView like = result.view;
      like.dtype = usualCotangentType(like.dtype, forward.variant().signature);
      NF_ASSIGN(cotangent, randomLike(like));
      cotangents[result.index] = cotangent;
    }
    return cotangents;
  }

  /// An output that is already described is a running total, and needs values.
  Status allocate(const Plan &plan, std::vector<Argument> &outputs) {
    for (const Plan::Output &output : plan.outputs()) {
      Argument &given = outputs[output.index];
      if (given.isTensor()) {
        NF_ASSIGN(total, randomLike(given.tensor));
        given = total;
      } else {
        NF_ASSIGN(tensor, Tensor::allocate(device_, output.view));
        given = owned_.emplace_back(tensor);
      }
    }
    return {};
  }

  Status tuneProgram(TunedProgram program, const Plan &plan, const Call &call) {
    const Request request = programs_->requestOf(plan.variant());
    NF_ASSIGN(info, device_.info());
    NF_ASSIGN(typed, Specialization::create(source_, declared_, typesOf(arguments_)));
    TunedSchedule tuned =
        TunedSchedule::around(request, typed.interface, typed.sizes, info.symbols());
    NF_ASSIGN(kinds, kernelKindsOf(*source_, request));
    NF_ASSIGN(
        contest,
        DeviceContest::create(
            {*source_, declared_, request, plan, call, {tape_.data(), tape_.bytes()}, kinds}));

    // What one program leaves of its share goes to those after it.
    const double now = clock_(), share = (start_ + options_.seconds - now) / programsLeft_--;
    SearchOptions how{.clock = clock_, .deadline = now + share};
    if (plan.bytesMoved() != 0)
      how.choices = choicesFor(info.target, kinds);
    if (auto earlier = source_.tuned().find(request, typed.sizes, tuned.device))
      how.holder = earlier->schedule;
    how.report = [&](TuningStep step) {
      step.program = program;
      const bool goesOn = !options_.progress || options_.progress(step, clock_() - start_);
      return goesOn ? Status()
                    : Status(StatusCode::Unavailable,
                             "the tuning of " + declared_.name + " was stopped");
    };
    NF_ASSIGN(pass, options_.adopted.empty() ? search(*contest, how)
                                             : adopt(*contest, options_.adopted, how));
    pass.program = program;
    pass.sizes = classOf(tuned);
    passes_.push_back(pass);
    tuned.schedule = pass.schedule;
    NF_TRY(source_.tuned().keep(declared_.name, tuned));
    return contest->finish(/*isRun=*/program == TunedProgram::Forward); // For its tape.
  }

  const CachedSource &source_;
  const FunctionDeclaration &declared_;
  const Device &device_;
  const TuningOptions &options_;
  const std::function<double()> clock_;
  const double start_;
  int programsLeft_ = 0;

  std::shared_ptr<Function> function_; ///< With the default schedules.
  JitPrograms *programs_;              ///< Owned by `function_`.
  std::vector<Argument> arguments_;
  std::vector<Tensor> owned_;
  Buffer tape_;
  std::minstd_rand random_;
  std::vector<TunedPass> passes_;
};

} // namespace

Result<std::vector<TunedPass>> tune(const CachedSource &source, const FunctionDeclaration &function,
                                    const TargetOptions &target, List<Argument> arguments,
                                    const Device &device, const TuningOptions &options) {
  if (!(options.seconds >= 0))
    return invalidArgument("the seconds to tune for must be 0 or more");
  if (!target.schedule.empty())
    return invalidArgument(function.name + " has the overrides " + scheduleText(target.schedule) +
                           ", which win over any tuned schedule; tune it without them");
  if (device.simulator())
    return invalidArgument("the simulator has no clock, and its counts do not say which schedule "
                           "a card runs fastest; tune on the card itself");
  NF_TRY(source.tuned().checkWritable());
  return Tuner(source, function, target, device, options).run(arguments);
}

} // namespace nf::tuning
