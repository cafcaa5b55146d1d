// MLIR's own pass would turn square roots and the like into calls of libdevice, which a driver
// lacks.
#include "KernelBuilder.h"
#include "Passes.h"

#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Transforms/DialectConversion.h"

using namespace mlir;

namespace nf::ptx {
namespace {

/// A kernel's only generic pointers are to tensor maps. A gpu.func cannot carry these attributes.
void passTensorMapsByValue(LLVM::LLVMFuncOp kernel) {
  constexpr int kMapBytes = 128, kMapAlignment = 64;
  Builder b(kernel);
  for (auto [index, type] : llvm::enumerate(kernel.getArgumentTypes())) {
    if (type != LLVM::LLVMPointerType::get(b.getContext()))
      continue;
    kernel.setArgAttr(index, LLVM::LLVMDialect::getByValAttrName(),
                      TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), kMapBytes)));
    kernel.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(),
                      b.getI64IntegerAttr(kMapAlignment));
    kernel.setArgAttr(index, "nvvm.grid_constant", b.getUnitAttr());
  }
}

struct ConvertToNVVMPass : PassWrapper<ConvertToNVVMPass, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ConvertToNVVMPass)

  StringRef getArgument() const override { return "nf-convert-to-nvvm"; }
  StringRef getDescription() const override {
    return "Convert kernels to the LLVM and NVVM dialects";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<LLVM::LLVMDialect>();
    registerGPUDialects(registry);
  }

  void runOnOperation() override {
    LLVMTypeConverter types(&getContext());
    configureGpuToNVVMTypeConverter(types);
    RewritePatternSet patterns(&getContext());
    populateGpuToNVVMConversionPatterns(types, patterns);
    populateVectorToLLVMConversionPatterns(types, patterns);
    cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
    ub::populateUBToLLVMConversionPatterns(types, patterns);

    ConversionTarget target(getContext());
    target.addLegalDialect("builtin", "llvm", "nvvm");
    target.addLegalOp(getOperation()->getName());
    if (failed(applyFullConversion(getOperation(), target, std::move(patterns))))
      return signalPassFailure();

    getOperation()->walk(passTensorMapsByValue);
  }
};

} // namespace

std::unique_ptr<Pass> createConvertToNVVMPass() { return std::make_unique<ConvertToNVVMPass>(); }

} // namespace nf::ptx
