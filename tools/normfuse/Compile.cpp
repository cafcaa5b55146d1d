#include "Arguments.h"
#include "Join.h"
#include "LaunchNotes.h"

#include "normfuse/IO/Files.h"

#include "llvm/ADT/StringExtras.h"

namespace nf::tool {
namespace {

enum class Format : uint8_t { MLIR, LLVM, PTX, Bundle };

/// All but the last, which is LLVM IR.
std::vector<std::string> mlirStages() { return {stageNames().begin(), stageNames().end() - 1}; }

class CompileCommand final : public Command {
public:
  CompileCommand()
      : Command("compile", "Write a function's PTX, IR or bundle",
                "FILE FUNCTION NAME=TYPE... [FUNCTION NAME=TYPE...]...") {}

private:
  Misuse validateOwn() const override {
    if (!stage_.empty() && format() != Format::MLIR)
      return "--stage goes with --emit mlir";
    if (!stage_.empty() && !llvm::is_contained(mlirStages(), stage_))
      return "there is no stage '" + stage_ + "'; the stages are " + llvm::join(mlirStages(), ", ");
    if (!backward_ && namesGradients())
      return "--wrt goes with --backward";
    if (accumulate_ && (!backward_ || format() != Format::Bundle))
      return "--accumulate goes with --backward and --emit bundle";
    if (format() == Format::PTX && target() == Target::CPU)
      return "--emit ptx needs --target sm_80 or sm_90a";
    if (!examples_.empty() && format() != Format::Bundle)
      return "--example goes with --emit bundle";
    for (const std::string &text : examples_)
      if (!parseIntegers(text))
        return "--example takes SIZE=INTEGER,..., not '" + text + "'";
    if (format() == Format::Bundle && output_ == "-")
      return "--emit bundle needs -o FILE";
    if (format() == Format::Bundle && !calls().empty())
      return std::nullopt;
    if (Misuse misuse = requireOneCall())
      return calls().empty() ? misuse : *misuse + "; only a bundle can hold several signatures";
    return requireOneTarget();
  }

  Status run(const Module &module) override {
    NF_ASSIGN(bytes, format() == Format::Bundle ? emitBundle(module) : emitText(module));
    if (output_ != "-")
      return replaceFile(output_, [&](const Sink &sink) { sink(bytes); });
    llvm::outs() << bytes;
    return {};
  }

  Format format() const {
    if (format_.getNumOccurrences() > 0)
      return format_;
    if (!stage_.empty())
      return Format::MLIR;
    return targets().front() == Target::CPU ? Format::LLVM : Format::PTX;
  }

  Target target() const {
    return isTargetImplied() && format() == Format::PTX ? Target::SM80 : targets().front();
  }

  Result<std::string> emitBundle(const Module &module) const {
    Bundle bundle;
    for (const CallText &call : calls()) {
      NF_ASSIGN(types, typesOf(module, call));
      for (Target target : targets()) {
        BuildOptions options = buildOptions(target, backward_);
        options.accumulate = accumulate_;
        for (const std::string &text : examples_)
          options.examples.push_back(*parseIntegers(text));
        NF_TRY(module.addToBundle(bundle, call.function, types, options));
      }
    }
    return bundle.serialize();
  }

  Result<std::string> emitText(const Module &module) const {
    const CallText &call = calls().front();
    NF_ASSIGN(types, typesOf(module, call));
    NF_ASSIGN(requests, module.requests(call.function, types, buildOptions(target(), backward_)));
    std::vector<std::string> texts;
    for (const Request &request : requests) {
      NF_ASSIGN(text, textOf(module.source(), request));
      texts.push_back(std::move(text));
    }
    if (format() == Format::LLVM)
      return joinLLVM(texts);
    return format() == Format::PTX ? joinPTX(texts) : joinMLIR(texts);
  }

  Result<std::string> textOf(const Source &source, const Request &request) const {
    if (format() == Format::LLVM)
      return printStage(source, request, stageNames().back());
    if (format() == Format::MLIR)
      return printStage(source, request, stage_.empty() ? mlirStages().front() : stage_.getValue());
    NF_ASSIGN(program, compile(source, request));
    return launchNotes(program, request.backward.has_value()) + program.code;
  }

  std::string stageHelp_ =
      "For --emit mlir (default: the first): " + llvm::join(mlirStages(), ", ");
  cl::opt<Format> format_{
      "emit", own_, cl::desc("What to write (default: ptx for a GPU, llvm for a CPU)"),
      cl::values(clEnumValN(Format::MLIR, "mlir", "The IR after --stage"),
                 clEnumValN(Format::LLVM, "llvm", "LLVM IR"),
                 clEnumValN(Format::PTX, "ptx", "PTX; for sm_80 unless --target says otherwise"),
                 clEnumValN(Format::Bundle, "bundle", "Programs that the runtime loads"))};
  cl::opt<std::string> stage_{"stage", own_, cl::value_desc("name"), cl::desc(stageHelp_)};
  cl::list<std::string> examples_{
      "example", own_, cl::value_desc("size=n,..."),
      cl::desc("For a bundle: add programs tuned for sizes like these")};
  cl::opt<bool> backward_{"backward", own_, cl::desc("Compile the backward pass too")};
  cl::opt<bool> accumulate_{"accumulate", own_,
                            cl::desc("For a bundle: also a backward pass that adds to gradients")};
  cl::opt<std::string> output_{"o", own_, cl::value_desc("file"), cl::init("-"),
                               cl::desc("Where to write (default: standard output)")};
};

} // namespace

std::unique_ptr<Command> makeCompileCommand() { return std::make_unique<CompileCommand>(); }

} // namespace nf::tool
