#include "Command.h"

#include "llvm/Support/raw_ostream.h"

#include <csignal>

using namespace nf;
using namespace nf::tool;

namespace {

enum ExitStatus : uint8_t { Success = 0, BadInput = 1, BadUsage = 2 };

constexpr const char *kOverview = "compiles formulas to fused forward and backward kernels\n";
constexpr const char *kExpectedCommand =
    "expected a command: run, compile, explain, tune, bench or check";
constexpr const char *kValuesHelp = R"(
FILE is a .fuse file, or normfuse.library for the norms that ship with the tool.

VALUES:
  x=act.npy                        a NumPy file
  w=model.safetensors:ln_f.weight  one tensor of a safetensors file
  x=8192x4096xbf16                 a type; commands that need data draw it at random
  'x=?x4096xbf16'                  with a run-time size, for compile and explain
  x=8x64x32x32xf32:channels_last   with a layout; also column_major, strided, or 0,2,3,1
  eps=1e-5 groups=32 w=None        a scalar, or no tensor

EXAMPLES:
  normfuse run norms.fuse rms x=act.npy w=w.npy --grad out=dy.npy -o result.safetensors
  normfuse compile norms.fuse rms 'x=?x4096xbf16' w=4096xbf16 --backward --target sm_90a
  normfuse bench norms.fuse rms x=8192x4096xbf16 w=4096xbf16

The exit status is 0, 1 for bad input or a failed check, or 2 for bad usage.
)";

int reportMisuse(llvm::StringRef command, llvm::StringRef message) {
  llvm::errs() << "normfuse: error: " << message << "\nTry 'normfuse " << command
               << (command.empty() ? "" : " ") << "--help'.\n";
  return BadUsage;
}

int reportFailure(const Status &status) {
  llvm::StringRef message = llvm::StringRef(status.message()).rtrim('\n');
  bool hasOwnPrefix = message.split('\n').first.contains(": error: ");
  llvm::errs() << (hasOwnPrefix ? "" : "normfuse: error: ") << message << '\n';
  return BadInput;
}

Status flushOutput() {
  llvm::outs().flush();
  std::error_code error = llvm::outs().error();
  llvm::outs().clear_error();
  if (error)
    return {StatusCode::InvalidFile, "cannot write to standard output: " + error.message()};
  return {};
}

} // namespace

int main(int argc, char **argv) {
  // A write past a file size limit then fails like any other, and is cleaned up.
  std::signal(SIGXFSZ, SIG_IGN);

  std::unique_ptr<Command> commands[] = {makeRunCommand(),     makeCompileCommand(),
                                         makeExplainCommand(), makeBenchCommand(),
                                         makeCheckCommand(),   makeTuneCommand()};
  cl::extrahelp valuesHelp(kValuesHelp);
  cl::HideUnrelatedOptions(llvm::ArrayRef<const cl::OptionCategory *>()); // libLLVM's own.
  cl::SetVersionPrinter([](llvm::raw_ostream &out) { out << "normfuse " NF_VERSION "\n"; });
  const auto isNamed = [&](const auto &command) { return command->name() == argv[1]; };
  if (argc > 1 && argv[1][0] != '-' && llvm::none_of(commands, isNamed))
    return reportMisuse("", kExpectedCommand + (", not '" + std::string(argv[1]) + "'"));
  if (!cl::ParseCommandLineOptions(argc, argv, kOverview, &llvm::errs()))
    return BadUsage;

  auto chosen = llvm::find_if(commands, [](const auto &command) { return command->isChosen(); });
  if (chosen == std::end(commands))
    return reportMisuse("", kExpectedCommand);
  Command &command = **chosen;
  if (Misuse misuse = command.validate())
    return reportMisuse(command.name(), *misuse);

  Status status = command.execute();
  Status flushed = flushOutput();
  if (!status || !flushed)
    return reportFailure(status ? flushed : status);
  return Success;
}
