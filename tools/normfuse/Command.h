// A subcommand, with the operands and options that all of them take.
#pragma once

#include "normfuse/normfuse.h"

#include "llvm/Support/CommandLine.h"

namespace nf::tool {

namespace cl = llvm::cl;

/// `NAME=VALUE`, cut at its first `=`.
struct Assignment {
  std::string name;
  std::string value;

  static std::optional<Assignment> parse(llvm::StringRef text);
};

/// `NAME=INTEGER,...`
std::optional<SymbolValues> parseIntegers(llvm::StringRef text);

/// `FUNCTION[:ALIAS] NAME=VALUE...`
struct CallText {
  std::string function;
  std::vector<Assignment> arguments;
  std::string alias; ///< Its name in a bundle, if not the function's.
};

/// What is wrong with a command line, whatever the files hold.
using Misuse = std::optional<std::string>;

class Command {
public:
  Command(llvm::StringRef name, llvm::StringRef summary, llvm::StringRef operands);
  virtual ~Command() = default;

  bool isChosen() const { return static_cast<bool>(subcommand_); }
  llvm::StringRef name() const { return subcommand_.getName(); }
  /// Sorts the operands into a file and calls, and checks them and the options.
  Misuse validate();
  Status execute();

protected:
  virtual Misuse validateOwn() const = 0;
  virtual bool timesTheCompiler() const { return false; }
  virtual Status run(const Module &module) = 0;

  Misuse requireOneCall() const;
  Misuse requireOneTarget() const;
  /// For commands that run kernels: the device must be able to run the target.
  Misuse requireRunnable() const;

  const std::vector<CallText> &calls() const { return calls_; }
  const Device &device() const { return device_; }
  bool isTargetImplied() const { return targets_.empty() && deviceName_.empty(); }
  bool namesGradients() const { return !differentiable_.empty(); }
  /// Those of --target, or else the device's.
  std::vector<Target> targets() const;
  BuildOptions buildOptions(Target target, bool backward) const;
  /// One for each target, and for the CPU one for each processor.
  std::vector<BuildOptions> allBuildOptions(bool backward) const;
  uint64_t seed() const { return seed_; }

  cl::SubCommand subcommand_;
  cl::sub own_{subcommand_};

private:
  Misuse parseOperands();
  Misuse parseSchedule();
  Misuse parseTapeOptions();
  Misuse chooseDevice();

  cl::list<std::string> operands_;
  cl::opt<std::string> deviceName_{"device", own_, cl::value_desc("name"),
                                   cl::desc("cpu (the default), cuda, cuda:N, or sim for the PTX "
                                            "simulator")};
  cl::list<Target> targets_{"target", own_, cl::CommaSeparated,
                            cl::desc("What to generate code for (default: the device's)"),
                            cl::values(clEnumValN(Target::CPU, "cpu", "A CPU; see --cpu"),
                                       clEnumValN(Target::SM80, "sm_80", "Ampere and later"),
                                       clEnumValN(Target::SM90A, "sm_90a", "Hopper"))};
  cl::list<std::string> cpus_{
      "cpu", own_, cl::CommaSeparated, cl::value_desc("name"),
      cl::desc("An LLVM processor such as x86-64-v3, or native (the default)")};
  cl::list<std::string> scheduleTexts_{"schedule", own_, cl::CommaSeparated,
                                       cl::value_desc("key=value"),
                                       cl::desc("Override a choice of the schedule")};
  cl::opt<Precision> precision_{
      "precision", own_, cl::desc("Of f32 matrix products; nothing else depends on it"),
      cl::values(clEnumValN(Precision::F32, "f32", "Full precision (the default)"),
                 clEnumValN(Precision::TF32, "tf32", "Tensor cores may be used"))};
  cl::list<std::string> differentiable_{
      "wrt", own_, cl::CommaSeparated, cl::value_desc("names"),
      cl::desc("The parameters that get gradients (default: all float tensors)")};
  cl::list<std::string> pinned_{"pin", own_, cl::CommaSeparated, cl::value_desc("names"),
                                cl::desc("Variables that the tape must keep")};
  cl::list<std::string> recomputed_{"recompute", own_, cl::CommaSeparated, cl::value_desc("names"),
                                    cl::desc("Variables that the tape must not keep")};
  cl::opt<std::string> budgetText_{"tape-budget", own_, cl::value_desc("bytes"),
                                   cl::desc("The largest tape, such as 4096 or 16MiB")};
  cl::opt<unsigned> threads_{"threads", own_, cl::value_desc("n"),
                             cl::desc("CPU threads (default: one for each CPU)")};
  cl::opt<uint64_t> seed_{"seed", own_, cl::value_desc("n"),
                          cl::desc("Seeds the data of tensors that are given as types")};

  std::vector<CallText> calls_;
  SymbolValues schedule_;
  TapeOptions tape_;
  Device device_ = Device::cpu();
};

std::unique_ptr<Command> makeRunCommand();
std::unique_ptr<Command> makeCompileCommand();
std::unique_ptr<Command> makeExplainCommand();
std::unique_ptr<Command> makeBenchCommand();
std::unique_ptr<Command> makeCheckCommand();
std::unique_ptr<Command> makeTuneCommand();

} // namespace nf::tool
