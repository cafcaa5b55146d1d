// Launches a plan's kernels on the caller's stream, or their fallbacks where those are safer.
#include "Card.h"
#include "Comparison.h"
#include "Graph.h"
#include "TensorMaps.h"

#include "normfuse/Runtime/Scratch.h"

namespace nf::cuda {
namespace {

/// Whether the driver turned a launch away, as opposed to a kernel or a context having failed.
bool isRefusal(Code code) {
  return code == Code::InvalidValue || code == Code::LaunchOutOfResources ||
         code == Code::InvalidClusterSize || code == Code::NotSupported;
}

/// One run of a plan, in its stream's context.
class Run {
public:
  Run(Card &card, std::span<const int64_t> values, Stream stream)
      : card_(card), driver_(card.driver()), values_(values),
        stream_(static_cast<StreamHandle>(stream)) {}

  Status perform(const Launch &launch, const Plan::Step &step, LoadedLaunch &loaded) const {
    if (step.fallback.empty() || !card_.usesFallbacks())
      return start(launch, step, loaded.kernel);
    if (card_.prefersFallbacks())
      return fallBack(launch, step, loaded);
    if (loaded.isConfirmed) {
      NF_ASSIGN(started, tryToStart(launch, step, loaded.kernel));
      return started ? Status() : fallBack(launch, step, loaded);
    }
    if (Graph *graph = Graph::active()) {
      graph->noteUnchecked();
      return fallBack(launch, step, loaded);
    }
    CaptureStatus capture = CaptureStatus::None;
    NF_TRY(card_.check(driver_.streamIsCapturing(stream_, &capture), "query the stream"));
    return capture == CaptureStatus::None ? runBoth(launch, step, loaded)
                                          : fallBack(launch, step, loaded);
  }

private:
  Result<Code> submit(const Launch &launch, const Plan::Step &step, FunctionHandle kernel) const {
    if (step.tasks > INT32_MAX || step.threads < 1 || step.threads > INT32_MAX)
      return invalidArgument(launch.kernel + " needs " + std::to_string(step.tasks) +
                             " blocks of " + std::to_string(step.threads) +
                             " threads, which no grid holds");
    Scratch<EncodedTensorMap, 16> maps(step.tensors.size());
    for (size_t i = 0; i < maps.size(); ++i)
      if (Code code = encode(driver_, launch.tensorMaps[i], step.tensors[i], values_, maps[i]);
          code != Code::Success)
        return code;
    Scratch<int64_t, 128> arguments(step.words.size());
    Scratch<void *, 128> pointers(arguments.size());
    step.fill(values_, arguments.data());
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (const KernelArgument &argument = launch.arguments[i];
          argument.kind == KernelArgument::Kind::TensorMap)
        pointers[i] = &maps[argument.index];
      else
        pointers[i] = &arguments[i];
    }

    LaunchAttribute cluster{.clusterDim = {static_cast<unsigned>(launch.cluster)}};
    LaunchConfig config{{static_cast<unsigned>(step.tasks)},
                        {static_cast<unsigned>(step.threads)},
                        static_cast<unsigned>(launch.sharedBytes),
                        stream_,
                        &cluster,
                        launch.cluster > 1 ? 1U : 0U};
    if (Graph *graph = Graph::active())
      return graph->launch(config, kernel, pointers.data());
    return driver_.launchKernelEx(&config, kernel, pointers.data(), nullptr);
  }

  Status start(const Launch &launch, const Plan::Step &step, FunctionHandle kernel) const {
    NF_ASSIGN(code, submit(launch, step, kernel));
    return card_.check(code, "run ", launch.kernel);
  }

  /// False if the driver refuses, which leaves the work to the fallbacks.
  Result<bool> tryToStart(const Launch &launch, const Plan::Step &step,
                          FunctionHandle kernel) const {
    NF_ASSIGN(code, submit(launch, step, kernel));
    Status status = card_.check(code, "run ", launch.kernel);
    if (status)
      return true;
    if (!isRefusal(code))
      return status;
    card_.turnToFallbacks(status.message());
    return false;
  }

  Status fallBack(const Launch &launch, const Plan::Step &step, const LoadedLaunch &loaded) const {
    return start(launch.fallback.front(), step.fallback.front(), loaded.fallback);
  }

  /// The fallback goes first, so that a sound kernel gives the same bits now as in later calls.
  Status runBoth(const Launch &launch, const Plan::Step &step, LoadedLaunch &loaded) const {
    RelaxedCapture relaxed(driver_);
    NF_ASSIGN(before, download(step));
    NF_TRY(fallBack(launch, step, loaded));
    NF_ASSIGN(expected, download(step));
    NF_TRY(upload(step, before));
    NF_ASSIGN(started, tryToStart(launch, step, loaded.kernel));
    if (!started)
      return upload(step, expected);
    NF_ASSIGN(actual, download(step));
    Verdict verdict = compare(launch.writes, before, expected, actual);
    if (verdict == Verdict::Agree)
      loaded.isConfirmed = true;
    if (verdict != Verdict::Differ)
      return {};
    card_.turnToFallbacks(launch.kernel + " and " + launch.fallback.front().kernel +
                          " give different results");
    return upload(step, expected);
  }

  Result<Snapshot> download(const Plan::Step &step) const {
    Snapshot snapshot;
    for (const auto &[place, bytes] : step.writes) {
      std::byte *host = snapshot.emplace_back(bytes).data();
      if (bytes != 0)
        NF_TRY(card_.check(driver_.memcpyDtoHAsync(host, place.addressIn(values_), bytes, stream_),
                           "copy to the host"));
    }
    NF_TRY(finish());
    return snapshot;
  }

  Status upload(const Plan::Step &step, const Snapshot &snapshot) const {
    for (size_t i = 0; i < snapshot.size(); ++i)
      if (!snapshot[i].empty())
        NF_TRY(card_.check(driver_.memcpyHtoDAsync(step.writes[i].place.addressIn(values_),
                                                   snapshot[i].data(), snapshot[i].size(), stream_),
                           "copy from the host"));
    return finish();
  }

  Status finish() const {
    return card_.check(driver_.streamSynchronize(stream_), "finish the stream's work");
  }

  Card &card_;
  const Driver &driver_;
  std::span<const int64_t> values_;
  StreamHandle stream_;
};

class Launcher final : public LoadedCode {
public:
  Launcher(Card &card, const Program &program) : card_(card), program_(program) {}

  Status run(const Plan &plan, std::span<const int64_t> values, Stream stream) const override {
    if (plan.steps().empty())
      return {};
    Card::Scope scope;
    NF_TRY(card_.enter(stream, scope));
    NF_ASSIGN(kernels, kernelsIn(scope));
    Run run(card_, values, stream);
    for (const Plan::Step &step : plan.steps())
      NF_TRY(run.perform(program_.launches[step.launch], step, kernels[step.launch]));
    return {};
  }

  Status warmUp(const Plan &plan) const override {
    if (plan.steps().empty())
      return {};
    Card::Scope scope;
    NF_TRY(card_.enter(nullptr, scope));
    return kernelsIn(scope).status();
  }

private:
  Result<std::span<LoadedLaunch>> kernelsIn(const Card::Scope &scope) const {
    std::lock_guard lock(mutex_);
    auto found = kernels_.find(scope.id);
    if (found == kernels_.end()) {
      NF_ASSIGN(loaded, card_.loadKernels(program_, scope));
      found = kernels_.emplace(scope.id, std::move(loaded)).first;
    }
    return std::span(found->second);
  }

  Card &card_;
  const Program &program_;
  mutable std::mutex mutex_;
  mutable std::map<Card::ContextId, std::vector<LoadedLaunch>> kernels_;
};

} // namespace

Result<std::shared_ptr<const LoadedCode>> Card::load(const Program &program, ProgramSource &) {
  // The module waits for the first launch, which says which context it belongs in.
  return std::shared_ptr<const LoadedCode>(std::make_shared<Launcher>(*this, program));
}

} // namespace nf::cuda
