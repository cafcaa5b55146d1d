#include "../DeviceBackend.h"

#include "normfuse/Runtime/CPU/ThreadPool.h"
#include "normfuse/Runtime/Scratch.h"

#include <algorithm>

namespace nf {
namespace {

struct Job {
  cpu::KernelFunction kernel;
  const int64_t *arguments;
  int64_t tasks;
};

/// A worker gets the same contiguous tasks in every launch, and so finds its data in its own cache.
void runShare(void *context, int worker, int workers) {
  const Job job = *static_cast<const Job *>(context);
  auto start = [&](int64_t index) {
    return job.tasks / workers * index + std::min(index, job.tasks % workers);
  };
  for (int64_t task = start(worker), end = start(worker + 1); task < end; ++task)
    job.kernel(job.arguments, task);
}

class CPUCode final : public LoadedCode {
public:
  CPUCode(cpu::Image image, ThreadPool &pool) : image_(std::move(image)), pool_(pool) {}

  Status run(const Plan &plan, std::span<const int64_t> values, Stream) const override {
    for (const Plan::Step &step : plan.steps())
      launch(step, values);
    return {};
  }

  void pack(const Plan::Step &step, std::span<const int64_t> values) const override {
    launch(step, values);
  }

  Status warmUp(const Plan &plan) const override {
    for (const Plan::Step &step : plan.steps())
      if (int workers = workersFor(step); workers > 1)
        pool_.parallelFor(workers, [](void *, int, int) {}, nullptr);
    return {};
  }

private:
  void launch(const Plan::Step &step, std::span<const int64_t> values) const {
    Scratch<int64_t, 128> arguments(step.words.size());
    step.fill(values, arguments.data());
    Job job{image_.kernels[step.launch], arguments.data(), step.tasks};
    if (int workers = workersFor(step); workers > 1)
      pool_.parallelFor(workers, runShare, &job);
    else
      runShare(&job, 0, 1);
  }

  int workersFor(const Plan::Step &step) const {
    int64_t useful = std::min(step.tasks, step.threads);
    return useful > 1 ? static_cast<int>(std::min<int64_t>(useful, pool_.threads())) : 1;
  }

  cpu::Image image_;
  ThreadPool &pool_;
};

class CPUBackend final : public DeviceBackend {
public:
  explicit CPUBackend(std::shared_ptr<ThreadPool> pool)
      : DeviceBackend(Device::Kind::CPU, 0), pool_(std::move(pool)) {}

  Result<DeviceInfo> info() override { return DeviceInfo{Target::CPU, pool_->threads()}; }
  int64_t currentThreads() const override { return pool_->threads(); }

  Result<std::shared_ptr<const LoadedCode>> load(const Program &program,
                                                 ProgramSource &source) override {
    NF_ASSIGN(image, source.loadImage(program));
    return std::shared_ptr<const LoadedCode>(std::make_shared<CPUCode>(std::move(image), *pool_));
  }

private:
  std::shared_ptr<ThreadPool> pool_;
};

} // namespace

std::shared_ptr<DeviceBackend> makeCPUBackend(std::shared_ptr<ThreadPool> pool) {
  return std::make_shared<CPUBackend>(std::move(pool));
}

} // namespace nf
