// Runs any of the compiler's passes on a .mlir file, as mlir-opt does.
#include "normfuse/Autodiff/Passes.h"
#include "normfuse/Conversion/Passes.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"
#include "normfuse/Target/CPU/CPUBackend.h"
#include "normfuse/Target/Math/ExpandMath.h"
#include "normfuse/Target/PTX/PTXBackend.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

int main(int argc, char **argv) {
  DialectRegistry registry;
  registry.insert<nf::NFDialect, nf::kernel::KernelDialect, arith::ArithDialect, func::FuncDialect,
                  LLVM::LLVMDialect, math::MathDialect, scf::SCFDialect, vector::VectorDialect>();
  for (const nf::Backend *backend : {&nf::cpuBackend(), &nf::ptxBackend()}) {
    backend->registerDialects(registry);
    backend->registerPasses();
  }

  registerCanonicalizerPass();
  registerCSEPass();
  registerPass(nf::createDecomposePass);
  registerPass(nf::createChainProductsPass);
  registerPass(nf::createSimplifyPass);
  registerPass(nf::createContractPass);
  registerPass([] { return nf::createDifferentiatePass(); });
  registerPass(nf::createFactorGradientPass);
  registerPass(nf::createStageReductionsPass);
  registerPass([] { return nf::createMarkWishesPass(); });
  registerPass([] { return nf::createPlanTapePass(); });
  registerPass(nf::createSplitPass);
  registerPass([] { return nf::createSpecializeBackwardPass(); });
  registerPass([] { return nf::createSpecializeSizesPass(); });
  registerPass([] { return nf::createRefineAxesPass(); });
  registerPass(nf::createSeparatePartsPass);
  registerPass(nf::createFormChainsPass);
  registerPass([] { return nf::createPlanProductsPass(); });
  registerPass([] { return nf::createPlanReductionsPass(); });
  registerPass([] { return nf::createHoistPass(); });
  registerPass(nf::createWriteInPlacePass);
  registerPass([] { return nf::createNarrowMasksPass(); });
  registerPass([] { return nf::createFusePass(); });
  registerPass([] { return nf::createFormKernelsPass(); });
  registerPass(nf::createExpandMathPass);
  return asMainReturnCode(MlirOptMain(argc, argv, "normfuse's passes\n", registry));
}
