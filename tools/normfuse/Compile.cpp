#include "Arguments.h"
#include "Bundler.h"
#include "CInterface.h"
#include "Cubin.h"
#include "Join.h"
#include "LaunchNotes.h"

#include "normfuse/IO/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

namespace nf::tool {
namespace {

enum class Format : uint8_t { MLIR, LLVM, PTX, Cubin, Bundle };

/// All but the last, which is LLVM IR.
std::vector<std::string> mlirStages() { return {stageNames().begin(), stageNames().end() - 1}; }

class CompileCommand final : public Command {
public:
  CompileCommand()
      : Command("compile", "Write a function's PTX, cubin, IR or bundle",
                "FILE FUNCTION[:ALIAS] NAME=TYPE... [FUNCTION[:ALIAS] NAME=TYPE...]...") {}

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
    if (isForCard() && target() == Target::CPU)
      return std::string(format() == Format::PTX ? "--emit ptx" : "--emit cubin") +
             " needs --target sm_80 or sm_90a";
    if (format() == Format::Cubin && output_ == "-")
      return "--emit cubin needs -o FILE";
    if (Misuse misuse = validateC())
      return misuse;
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
      return calls().size() < 2 ? misuse : *misuse + "; only a bundle can hold several signatures";
    return requireOneTarget();
  }

  Misuse validateC() const {
    if (header_.empty() && source_.empty() && prefix_.empty())
      return std::nullopt;
    if (format() != Format::Bundle || header_.empty() || source_.empty())
      return "--c-header and --c-source go together, and with --emit bundle";
    if (std::set<std::string>{output_, header_, source_}.size() != 3)
      return "-o, --c-header and --c-source must name three files";
    if (!isCPrefix(prefix()))
      return "'" + prefix() + "' cannot begin the C header's names; give --c-prefix a C " +
             "identifier that starts with a small letter, and is not nf or nf_...";
    return std::nullopt;
  }

  Status run(const Module &module) override {
    if (format() == Format::Bundle)
      return writeBundle(module);
    NF_ASSIGN(bytes, format() == Format::Cubin ? emitCubin(module) : emitText(module));
    if (output_ != "-")
      return write(output_, bytes);
    llvm::outs() << bytes;
    return {};
  }

  static Status write(const std::string &path, std::string_view bytes) {
    return replaceFile(path, [&](const Sink &sink) { sink(bytes); });
  }

  Format format() const {
    if (format_.getNumOccurrences() > 0)
      return format_;
    if (!stage_.empty())
      return Format::MLIR;
    return targets().front() == Target::CPU ? Format::LLVM : Format::PTX;
  }

  bool isForCard() const { return format() == Format::PTX || format() == Format::Cubin; }

  Target target() const {
    return isTargetImplied() && isForCard() ? Target::SM80 : targets().front();
  }

  std::string prefix() const {
    return prefix_.empty() ? llvm::sys::path::stem(header_).str() : prefix_.getValue();
  }

  static const std::string &entryOf(const CallText &call) {
    return call.alias.empty() ? call.function : call.alias;
  }

  Result<CInterface> describeInC(const Module &module) const {
    NF_ASSIGN(interface, CInterface::create(prefix()));
    for (const CallText &call : calls()) {
      NF_ASSIGN(types, typesOf(module, call));
      NF_ASSIGN(signature,
                CSignature::of(module, call.function, types, buildOptions(target(), backward_)));
      NF_TRY(interface.add(entryOf(call), signature, accumulate_));
    }
    return std::move(interface);
  }

  Result<std::string> emitBundle(const Module &module) const {
    std::vector<BuildOptions> builds = allBuildOptions(backward_);
    for (BuildOptions &options : builds) {
      options.accumulate = accumulate_;
      for (const std::string &text : examples_)
        options.examples.push_back(*parseIntegers(text));
    }
    Bundler bundler(module);
    for (const CallText &call : calls()) {
      NF_ASSIGN(types, typesOf(module, call));
      NF_TRY(bundler.add(entryOf(call), call.function, types, builds));
    }
    return bundler.bundle().serialize();
  }

  Status writeBundle(const Module &module) const {
    std::optional<CInterface> interface;
    if (!header_.empty()) { // Its errors come before the long compilation.
      NF_ASSIGN(described, describeInC(module));
      interface = std::move(described);
    }
    NF_ASSIGN(bytes, emitBundle(module));
    if (interface) {
      NF_TRY(write(header_, interface->header()));
      NF_TRY(write(source_, interface->source(bytes)));
    }
    return write(output_, bytes);
  }

  Result<std::string> emitCubin(const Module &module) const {
    NF_ASSIGN(ptxas, findPtxas());
    NF_ASSIGN(ptx, emitText(module));
    return assemble(ptxas, ptx, target());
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
    return isForCard() ? joinPTX(texts) : joinMLIR(texts);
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
                 clEnumValN(Format::Cubin, "cubin", "That PTX, assembled by the CUDA Toolkit"),
                 clEnumValN(Format::Bundle, "bundle", "Programs that the runtime loads"))};
  cl::opt<std::string> stage_{"stage", own_, cl::value_desc("name"), cl::desc(stageHelp_)};
  cl::list<std::string> examples_{
      "example", own_, cl::value_desc("size=n,..."),
      cl::desc("For a bundle: add programs tuned for sizes like these")};
  cl::opt<bool> backward_{"backward", own_, cl::desc("Compile the backward pass too")};
  cl::opt<bool> accumulate_{"accumulate", own_,
                            cl::desc("For a bundle: also a backward pass that adds to gradients")};
  cl::opt<std::string> header_{"c-header", own_, cl::value_desc("file"),
                               cl::desc("For a bundle: also write a typed C header")};
  cl::opt<std::string> source_{"c-source", own_, cl::value_desc("file"),
                               cl::desc("The C file that defines it, with the bundle inside")};
  cl::opt<std::string> prefix_{"c-prefix", own_, cl::value_desc("name"),
                               cl::desc("Begins the header's names (default: its file's stem)")};
  cl::opt<std::string> output_{"o", own_, cl::value_desc("file"), cl::init("-"),
                               cl::desc("Where to write (default: standard output)")};
};

} // namespace

std::unique_ptr<Command> makeCompileCommand() { return std::make_unique<CompileCommand>(); }

} // namespace nf::tool
