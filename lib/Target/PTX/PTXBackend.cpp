// From scheduled kernels through the LLVM and NVVM dialects to PTX text.
#include "normfuse/Target/PTX/PTXBackend.h"

#include "KernelBuilder.h"
#include "Passes.h"

#include "normfuse/Target/Common/EmitCode.h"
#include "normfuse/Target/Math/ExpandMath.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace mlir;

namespace nf {
namespace {

constexpr StringLiteral kKernelModule = "gpu.module";

Result<std::unique_ptr<llvm::TargetMachine>> createMachine(Target target) {
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  const llvm::Target *nvptx = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!nvptx)
    return Status(StatusCode::Unavailable, "this LLVM cannot generate PTX: " + error);

  // Strict writes every product and sum with `.rn`, which also forbids ptxas to contract them.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  // The first version of PTX that has all that is used, so that the oldest drivers load it.
  bool isHopper = target == Target::SM90A;
  return std::unique_ptr<llvm::TargetMachine>(
      nvptx->createTargetMachine(triple, isHopper ? "sm_90a" : "sm_80",
                                 isHopper ? "+ptx81" : "+ptx70", options, std::nullopt));
}

class PTXBackend : public Backend {
public:
  void registerDialects(DialectRegistry &registry) const override {
    ptx::registerGPUDialects(registry);
    registerBuiltinDialectTranslation(registry);
    registerGPUDialectTranslation(registry);
    registerLLVMDialectTranslation(registry);
    registerNVVMDialectTranslation(registry);
  }

  void registerPasses() const override {
    registerPass([] { return ptx::createSchedulePass(); });
    registerPass(ptx::createNativeMathPass);
    registerPass(ptx::createConvertToNVVMPass);
    PassPipelineRegistration<>("nf-lower-ptx", "Lower scheduled GPU kernels to LLVM and NVVM",
                               addLoweringPasses);
  }

  /// What a cluster, or without clusters a block, holds of a backward pass in 16-bit types.
  int64_t widestRow(const TargetOptions &options) const override {
    return options.target == Target::SM90A ? 1 << 18 : 1 << 15;
  }
  int64_t widestStridedRow(const TargetOptions &) const override { return ptx::kWidestBand; }

  /// Tensor cores leave time for little more than a cast and a mask. Even those take an operand
  /// through registers, which makes a product by `wgmma` a fifth to a half slower.
  PrologueCosts prologueCosts(const TargetOptions &options) const override {
    PrologueCosts costs{.reach = 128, .hidden = 2, .launch = int64_t{1} << 26};
    if (options.target == Target::SM90A)
      costs.mostTimes = 7;
    return costs;
  }

  void addSchedule(OpPassManager &passes, ScheduleContext &context) const override {
    passes.addPass(ptx::createSchedulePass(&context));
    passes.addPass(createCSEPass());
  }

  void addLowering(OpPassManager &passes, ScheduleContext &) const override {
    addLoweringPasses(passes);
  }

  // LLVM's optimiser is not run. The kernels are already unrolled and hoisted as far as registers
  // allow, which it cannot judge, and the code generator and ptxas do the local work.
  Status generateCode(ModuleOp module, ScheduleContext &context,
                      std::string *llvmText) const override {
    NF_ASSIGN(machine, createMachine(context.options.target));
    llvm::LLVMContext llvmContext;
    std::unique_ptr<llvm::Module> code =
        translateModuleToLLVMIR(&module.getBody()->back(), llvmContext, "normfuse");
    if (!code)
      return {StatusCode::Internal, "the GPU kernels could not be translated to LLVM IR"};
    code->setTargetTriple(machine->getTargetTriple());
    code->setDataLayout(machine->createDataLayout());
    if (llvmText) {
      llvm::raw_string_ostream(*llvmText) << *code;
      return {};
    }

    NF_ASSIGN(text, emitCode(*code, *machine, llvm::CodeGenFileType::AssemblyFile));
    context.program.code = std::move(text);
    return {};
  }

private:
  static void addLoweringPasses(OpPassManager &passes) {
    OpPassManager &kernels = passes.nest(kKernelModule);
    kernels.addPass(ptx::createNativeMathPass());
    kernels.addPass(createExpandMathPass());
    kernels.addPass(createSCFToControlFlowPass());
    // These come first: the conversion to NVVM would turn math and some arith into libdevice calls.
    kernels.addPass(createConvertMathToLLVMPass());
    kernels.addPass(createArithToLLVMConversionPass());
    kernels.addPass(ptx::createConvertToNVVMPass());
    kernels.addPass(createReconcileUnrealizedCastsPass());
  }
};

} // namespace

const Backend &ptxBackend() {
  static const PTXBackend backend;
  return backend;
}

} // namespace nf
