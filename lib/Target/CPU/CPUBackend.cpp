// From scheduled kernels through the LLVM dialect to an ELF object.
#include "normfuse/Target/CPU/CPUBackend.h"

#include "Processor.h"
#include "SchedulePass.h"

#include "normfuse/Support/Interruption.h"
#include "normfuse/Target/Common/EmitCode.h"
#include "normfuse/Target/Math/ExpandMath.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/FunctionComparator.h"

#include <mutex>

using namespace mlir;

namespace nf {
namespace {

constexpr StringLiteral kBaseline = "x86-64";
/// The schedule has vectorised and unrolled already. The usual pipelines would take several times
/// as long, and would turn loops into calls of memset and memcpy. Loops are deleted in a round of
/// their own, since each rotation would discard the trip counts that a deletion works out.
constexpr StringLiteral kOptimisations =
    "function(lower-expect,early-cse,adce,sroa,dse,simplifycfg,loop-mssa(loop-rotate,licm),loop("
    "loop-deletion),"
    "early-cse,simplifycfg)";

Result<std::unique_ptr<llvm::TargetMachine>> createMachine(StringRef features) {
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
  });
  llvm::Triple triple("x86_64-unknown-linux-gnu");
  std::string error;
  const llvm::Target *x86 = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!x86)
    return Status(StatusCode::Unavailable, "this LLVM cannot generate x86-64 code: " + error);

  // Standard fuses llvm.fmuladd and nothing else.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  return std::unique_ptr<llvm::TargetMachine>(x86->createTargetMachine(
      triple, kBaseline, features, options, llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

void describeProcessor(llvm::Function &function, const cpu::Processor &processor,
                       StringRef features) {
  function.addFnAttr("target-cpu", kBaseline);
  function.addFnAttr("target-features", features);
  function.addFnAttr("tune-cpu", processor.name());
  function.addFnAttr("prefer-vector-width", "512");
  // Kept values can span many pages, and must not step over the stack's guard.
  function.addFnAttr("probe-stack", "inline-asm");
  function.addFnAttr(llvm::Attribute::NoUnwind);
}

/// A layer has many kernels that differ only in their arguments. Each is compiled once.
void aliasEqualKernels(llvm::Module &code) {
  llvm::GlobalNumberState globals;
  std::vector<llvm::Function *> distinct;
  for (llvm::Function &kernel : llvm::make_early_inc_range(code)) {
    if (kernel.isDeclaration() || !kernel.use_empty())
      continue;
    auto twin = llvm::find_if(distinct, [&](const llvm::Function *other) {
      return llvm::FunctionComparator(&kernel, other, &globals).compare() == 0;
    });
    if (twin == distinct.end()) {
      distinct.push_back(&kernel);
      continue;
    }
    llvm::GlobalAlias::create(kernel.getLinkage(), "", *twin)->takeName(&kernel);
    kernel.eraseFromParent();
  }
}

void optimise(llvm::Module &code, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassInstrumentationCallbacks callbacks;
  callbacks.registerShouldRunOptionalPassCallback(
      [](StringRef, const llvm::Any &) { return Interruption::check().ok(); });
  llvm::PassBuilder builder(&machine, {}, std::nullopt, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kOptimisations));
  passes.run(code, modules);
}

void addLoweringPasses(OpPassManager &passes) {
  passes.addPass(createExpandMathPass());
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createConvertToLLVMPass());
}

class CPUBackend : public Backend {
public:
  void registerDialects(DialectRegistry &registry) const override {
    arith::registerConvertArithToLLVMInterface(registry);
    cf::registerConvertControlFlowToLLVMInterface(registry);
    registerConvertMathToLLVMInterface(registry);
    ub::registerConvertUBToLLVMInterface(registry);
    vector::registerConvertVectorToLLVMInterface(registry);
    registerBuiltinDialectTranslation(registry);
    registerLLVMDialectTranslation(registry);
  }

  void registerPasses() const override {
    registerPass([] { return cpu::createSchedulePass(); });
    PassPipelineRegistration<>("nf-lower-cpu", "Lower scheduled CPU kernels to LLVM",
                               addLoweringPasses);
  }

  void addSchedule(OpPassManager &passes, ScheduleContext &context) const override {
    passes.addPass(cpu::createSchedulePass(&context));
    passes.addPass(createCSEPass());
  }

  void addLowering(OpPassManager &passes, ScheduleContext &) const override {
    addLoweringPasses(passes);
  }

  Status generateCode(ModuleOp module, ScheduleContext &context,
                      std::string *llvmText) const override {
    NF_ASSIGN(processor, cpu::Processor::named(context.options.cpu));
    llvm::LLVMContext llvmContext;
    std::unique_ptr<llvm::Module> code = translateModuleToLLVMIR(module, llvmContext, "normfuse");
    if (!code)
      return {StatusCode::Internal, "the CPU kernels could not be translated to LLVM IR"};
    std::string features = processor.features(
        [&](std::string_view intrinsic) { return code->getFunction(intrinsic) != nullptr; });
    NF_ASSIGN(machine, createMachine(features));
    code->setTargetTriple(machine->getTargetTriple());
    code->setDataLayout(machine->createDataLayout());
    for (llvm::Function &function : *code)
      if (!function.isDeclaration())
        describeProcessor(function, processor, features);
    aliasEqualKernels(*code);
    optimise(*code, *machine);
    if (llvmText) {
      llvm::raw_string_ostream(*llvmText) << *code;
      return {};
    }

    NF_ASSIGN(object, emitCode(*code, *machine, llvm::CodeGenFileType::ObjectFile));
    context.program.code = std::move(object);
    context.program.features = features;
    return {};
  }
};

} // namespace

const Backend &cpuBackend() {
  static const CPUBackend backend;
  return backend;
}

} // namespace nf
