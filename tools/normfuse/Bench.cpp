#include "Counts.h"
#include "Table.h"
#include "Timing.h"

#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;

namespace nf::tool {
namespace {

std::string formatTime(double seconds) {
  return seconds < 1e-3 ? formatv("{0:F2} us", seconds * 1e6).str()
                        : formatv("{0:F2} ms", seconds * 1e3).str();
}

int64_t bytesOf(const TensorView &view) { return view.elementCount() * byteWidth(view.dtype); }

int64_t bytesOf(const std::vector<Argument> &arguments) {
  int64_t bytes = 0;
  for (const Argument &argument : arguments)
    bytes += argument.isTensor() ? bytesOf(argument.tensor) : 0;
  return bytes;
}

int64_t bytesOf(const std::vector<NamedTensor> &tensors) {
  int64_t bytes = 0;
  for (const NamedTensor &named : tensors)
    bytes += bytesOf(named.tensor);
  return bytes;
}

/// The bytes that one direction must move: those of its inputs and outputs, or fewer if its kernels
/// skip some. Temporaries between kernels earn nothing.
int64_t leastTraffic(const Job &job, const Explanation &plan, bool isBackward) {
  int64_t operands = bytesOf(job.arguments());
  operands +=
      isBackward ? bytesOf(job.cotangents()) + bytesOf(job.gradients()) : bytesOf(job.results());
  int64_t planned = 0;
  for (const Explanation::Kernel &kernel : plan.kernels)
    if (kernel.isBackward == isBackward)
      planned += kernel.bytesMoved.constant().value_or(operands);
  return std::min(operands, planned);
}

int64_t forwardFlops(const Explanation &plan) {
  int64_t flops = 0;
  for (const Explanation::Kernel &kernel : plan.kernels)
    flops += kernel.isBackward ? 0 : kernel.flops.constant().value_or(0);
  return flops;
}

class BenchCommand final : public Command {
public:
  BenchCommand()
      : Command("bench", "Time both directions beside a copy of the same bytes",
                "FILE FUNCTION NAME=VALUE...") {}

private:
  Misuse validateOwn() const override {
    if (!(seconds_ >= 0 && seconds_ <= 3600))
      return "--seconds takes a number from 0 to 3600";
    return requireRunnable();
  }

  bool timesTheCompiler() const override { return true; }

  Status run(const Module &module) override {
    BuildOptions options = buildOptions(targets().front(), /*backward=*/true);
    NF_ASSIGN(job, Job::create(module, calls().front(), device(), options, seed()));
    if (device().simulator())
      return printSimulatorCounts(job);

    double forwardCompile = stats().compileSeconds;
    NF_TRY(job.differentiateAtRandom());
    double trainingCompile = stats().compileSeconds - forwardCompile;
    NF_ASSIGN(plan, job.explain());

    Table table({"pass", "time", "bytes", "GB/s", "copy GB/s", "of copy", "compile", "GFLOP/s"});
    int64_t traffic = leastTraffic(job, plan, /*isBackward=*/false);
    NF_TRY(measure(
        table, "forward", [&] { return job.forward(); }, traffic, forwardFlops(plan),
        forwardCompile));
    if (job.hasBackward()) {
      traffic += leastTraffic(job, plan, /*isBackward=*/true);
      Work both = [&] { return job.forwardAndBackward(); };
      NF_TRY(measure(table, "forward+backward", both, traffic, plan.flops.constant().value_or(0),
                     trainingCompile));
    }

    llvm::outs() << calls().front().function << " on " << device().name();
    if (isOnCPU())
      llvm::outs() << ", threads: " << ThreadPool::builtIn()->threads();
    llvm::outs() << '\n';
    table.print(llvm::outs());
    return {};
  }

  Status measure(Table &table, const char *name, const Work &work, int64_t traffic, int64_t flops,
                 double compileSeconds) const {
    std::vector<Work> contenders = {work};
    if (isOnCPU()) {
      NF_ASSIGN(copies, copiesOf(traffic));
      llvm::append_range(contenders, copies);
    }
    NF_ASSIGN(times, timeInTurns(contenders, device(), seconds_));

    auto rate = [&](double seconds) {
      return formatv("{0:F1}", static_cast<double>(traffic) / seconds / 1e9).str();
    };
    std::string copyRate = "-", share = "-";
    if (isOnCPU()) {
      double copy = *llvm::min_element(llvm::drop_begin(times));
      copyRate = rate(copy);
      share = formatv("{0:P0}", copy / times.front());
    }
    table.add({name, formatTime(times.front()), std::to_string(traffic), rate(times.front()),
               copyRate, share, compileSeconds > 0 ? formatTime(compileSeconds) : "-",
               formatv("{0:F1}", static_cast<double>(flops) / times.front() / 1e9)});
    return {};
  }

  bool isOnCPU() const { return device().kind() == Device::Kind::CPU; }

  cl::opt<double> seconds_{"seconds", own_, cl::init(1.0),
                           cl::desc("How long to measure each pass (default: 1)")};
};

} // namespace

std::unique_ptr<Command> makeBenchCommand() { return std::make_unique<BenchCommand>(); }

} // namespace nf::tool
