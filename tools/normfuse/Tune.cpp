#include "Job.h"
#include "Table.h"

#include "normfuse/Compiler/Tuning.h"

#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;

namespace nf::tool {
namespace {

void printPasses(const std::vector<TunedPass> &passes) {
  auto time = [](double seconds) { return formatv("{0:F2} us", seconds * 1e6).str(); };
  Table table({"program", "default", "tuned", "speedup", "timed", "skipped", "schedule"});
  for (const TunedPass &pass : passes)
    table.add({std::string(tunedProgramName(pass.program)), time(pass.defaultSeconds),
               time(pass.seconds), formatv("{0:F2}x", pass.defaultSeconds / pass.seconds),
               std::to_string(pass.timed), std::to_string(pass.skipped),
               scheduleText(pass.schedule)});
  table.print(llvm::outs());
  if (llvm::any_of(passes, [](const TunedPass &pass) { return pass.ranOutOfTime; }))
    llvm::outs() << "The time ran out before the search did; give it more --seconds.\n";
}

class TuneCommand final : public Command {
public:
  TuneCommand()
      : Command("tune", "Search for the fastest schedules, and keep them in the disk cache",
                "FILE FUNCTION NAME=VALUE...") {}

private:
  Misuse validateOwn() const override {
    if (forget_)
      return calls().size() == 1 && !calls().front().arguments.empty()
                 ? Misuse("--forget takes a function with no arguments, and forgets all its sizes")
                 : requireOneCall();
    if (!(seconds_ >= 0 && seconds_ <= 86400))
      return "--seconds takes a number from 0 to 86400";
    if (!buildOptions(targets().front(), false).target.schedule.empty())
      return "tune takes no --schedule; to keep overrides of your own, use --adopt";
    if (adopted_.getNumOccurrences() > 0 && !parseIntegers(adopted_))
      return "--adopt takes KEY=INTEGER,..., not '" + adopted_ + "'";
    if (!backward_ && namesGradients())
      return "--wrt does not go with --backward=false";
    return requireRunnable();
  }

  Status run(const Module &module) override {
    const CallText &call = calls().front();
    if (forget_) {
      NF_ASSIGN(count, module.forgetTuning(call.function));
      llvm::outs() << formatv("{0}: forgot {1} tuned schedule{2}\n", call.function, count,
                              count == 1 ? "" : "s");
      return {};
    }
    const BuildOptions build = buildOptions(targets().front(), backward_);
    NF_ASSIGN(info, device().info());
    if (build.target.target != info.target)
      return invalidArgument(formatv("{0} is tuned for its own target, which is {1}",
                                     device().name(), nameOf(info.target)));
    NF_ASSIGN(job, Job::create(module, call, device(), build, seed()));
    NF_ASSIGN(passes, module.tuned({}, build.target.cpu)
                          .withPrecision(build.target.precision)
                          .withTape(build.target.tape)
                          .tune(call.function, job.argumentsOnDevice(), device(), options(build)));

    llvm::outs() << call.function << " on " << device().name();
    if (info.target == Target::CPU)
      llvm::outs() << ", threads: " << info.workers;
    llvm::outs() << ", sizes: " << passes.front().sizes << '\n';
    printPasses(passes);
    return {};
  }

  TuningOptions options(const BuildOptions &build) const {
    TuningOptions options{seconds_, build.backward, build.gradients};
    if (!adopted_.empty())
      options.adopted = *parseIntegers(adopted_);
    if (!quiet_)
      options.progress = [&](const TuningStep &step, double spent) {
        llvm::errs() << formatv("[{0,5:F1} of {1:F0} s] {2}\n", spent, seconds_.getValue(),
                                step.str());
        return true;
      };
    return options;
  }

  cl::opt<double> seconds_{"seconds", own_, cl::init(TuningOptions().seconds),
                           cl::desc("The budget for the whole search (default: 30)")};
  cl::opt<bool> backward_{"backward", own_, cl::init(true),
                          cl::desc("With =false, tune only the call that has no gradients")};
  cl::opt<std::string> adopted_{"adopt", own_, cl::value_desc("key=value,..."),
                                cl::desc("Check and keep these overrides, with no search")};
  cl::opt<bool> forget_{"forget", own_, cl::desc("Remove the function's tuned schedules")};
  cl::opt<bool> quiet_{"quiet", own_, cl::desc("Show no progress")};
};

} // namespace

std::unique_ptr<Command> makeTuneCommand() { return std::make_unique<TuneCommand>(); }

} // namespace nf::tool
