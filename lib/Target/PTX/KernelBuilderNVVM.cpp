// The parts of KernelBuilder that need the gpu and nvvm dialects, whose headers are slow to
// compile.
#include "KernelBuilder.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace nf::ptx {

/// No kernel's name has a dollar sign.
static constexpr StringLiteral kSharedSymbol = "nf$shared";

static Type pointerTo(MLIRContext *context, NVVM::NVVMMemorySpace space) {
  return LLVM::LLVMPointerType::get(context, static_cast<unsigned>(space));
}

void registerGPUDialects(DialectRegistry &registry) {
  registry.insert<gpu::GPUDialect, NVVM::NVVMDialect>();
}

Operation *createKernelModule(ModuleOp module) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  auto kernels = gpu::GPUModuleOp::create(b, "nf$kernels");
  b.setInsertionPointToStart(kernels.getBody());
  LLVM::GlobalOp::create(b, LLVM::LLVMArrayType::get(b.getI8Type(), 0), /*isConstant=*/false,
                         LLVM::Linkage::External, kSharedSymbol, Attribute(), kSwizzleBytes,
                         static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
  return kernels;
}

KernelBuilder::KernelBuilder(Operation *gpuModule, kernel::LaunchOp launch, int maxThreads,
                             StringRef suffix)
    : ImplicitLocOpBuilder(
          atBlockEnd(launch.getLoc(), cast<gpu::GPUModuleOp>(gpuModule).getBody())),
      function_(gpu::GPUFuncOp::create(*this, (launch.getName() + suffix).str(),
                                       getFunctionType({}, {}))),
      arguments_(pointerTo(getContext(), NVVM::NVVMMemorySpace::Global),
                 [this](unsigned, Type type) {
                   return function_->getRegion(0).addArgument(type, function_->getLoc());
                 }) {
  function_->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), getUnitAttr());
  function_->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(), getDenseI32ArrayAttr({maxThreads}));
  setInsertionPointToStart(&function_->getRegion(0).front());

  auto range = [&](int32_t end) { return LLVM::ConstantRangeAttr::get(getContext(), 32, 0, end); };
  thread_ = {*this, NVVM::ThreadIdXOp::create(*this, getI32Type(), range(maxThreads))};
  block_ = {*this, NVVM::BlockIdXOp::create(*this, getI32Type(), range(INT32_MAX))};
  shared_ = LLVM::AddressOfOp::create(*this, pointerTo(getContext(), NVVM::NVVMMemorySpace::Shared),
                                      kSharedSymbol);
}

void KernelBuilder::finish(Launch &launch, std::optional<int> blocksPerMultiprocessor) {
  gpu::ReturnOp::create(*this);
  auto function = cast<gpu::GPUFuncOp>(function_);
  function.setFunctionType(getFunctionType(function.getBody().getArgumentTypes(), {}));
  if (blocksPerMultiprocessor)
    function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                      getI32IntegerAttr(*blocksPerMultiprocessor));
  function->setAttr("nf.schedule", getStringAttr(launch.schedule));
  for (int index = 0; index < std::ssize(tensorMaps_); ++index)
    launch.arguments.push_back({KernelArgument::Kind::TensorMap, index});
  llvm::append_range(launch.arguments, arguments_.list());
  launch.kernel = function.getName().str();
  launch.tensorMaps = tensorMaps_;
  launch.sharedBytes = sharedBytes_;
}

Value KernelBuilder::tensorMap(TensorMap map) {
  tensorMaps_.push_back(std::move(map));
  return function_->getRegion(0).insertArgument(
      tensorMaps_.size() - 1, LLVM::LLVMPointerType::get(getContext()), function_->getLoc());
}

Value KernelBuilder::shuffle(Value value, Int lane, bool isRelative) {
  Type type = value.getType();
  if (auto vector = dyn_cast<VectorType>(type)) {
    Values parts;
    for (int index = 0; index < vector.getNumElements(); ++index)
      parts.push_back(shuffle(this->lane(value, index), lane, isRelative));
    return join(parts);
  }
  if (type.isF64()) {
    Value words = LLVM::BitcastOp::create(*this, VectorType::get(2, getI32Type()), value);
    return LLVM::BitcastOp::create(*this, type, shuffle(words, lane, isRelative));
  }
  return NVVM::ShflOp::create(*this, type, /*threads=*/lane.like(-1).value(), value, lane.value(),
                              /*last=*/lane.like(kWarpThreads - 1).value(),
                              isRelative ? NVVM::ShflKind::bfly : NVVM::ShflKind::idx, UnitAttr());
}

Value KernelBuilder::swapWithThread(Value value, int distance) {
  return shuffle(value, thread_.like(distance), /*isRelative=*/true);
}

Value KernelBuilder::readThread(Value value, Int lane) {
  return shuffle(value, lane, /*isRelative=*/false);
}

void KernelBuilder::copyAsync(Value shared, Value global, int bytes, Value mask) {
  // Passing L1 by leaves it to the weights, but only the widest copy can.
  using Cache = NVVM::LoadCacheModifierKind;
  Value read = mask ? select(mask, thread_.like(bytes).value(), thread_.like(0).value()) : Value();
  NVVM::CpAsyncOp::create(*this, shared, global, bytes,
                          bytes == kAccessBytes ? Cache::CG : Cache::CA, read);
}

void KernelBuilder::commitCopies() { NVVM::CpAsyncCommitGroupOp::create(*this); }

void KernelBuilder::awaitCopies(int groupsLeft) {
  NVVM::CpAsyncWaitGroupOp::create(*this, groupsLeft);
}

void KernelBuilder::barrier() { gpu::BarrierOp::create(*this); }

void KernelBuilder::openSignal(Value signal) {
  NVVM::MBarrierInitOp::create(*this, signal, thread_.like(1).value(), /*predicate=*/Value());
}

void KernelBuilder::publishSignals() {
  NVVM::FenceMbarrierInitOp::create(*this);
  NVVM::ClusterArriveRelaxedOp::create(*this, /*aligned=*/getUnitAttr());
}

void KernelBuilder::awaitCluster() {
  NVVM::ClusterWaitOp::create(*this, /*aligned=*/getUnitAttr());
}

void KernelBuilder::expectBytes(Value signal, Int bytes) {
  NVVM::MBarrierArriveExpectTxOp::create(*this, Type(), signal, bytes.value(),
                                         NVVM::MemScopeKind::CTA,
                                         /*relaxed=*/false, /*predicate=*/Value());
}

void KernelBuilder::sendToBlock(Int rank, Value value, Value slot, Value signal) {
  auto inBlock = [&](Value shared) -> Value {
    return NVVM::MapaOp::create(
        *this, pointerTo(getContext(), NVVM::NVVMMemorySpace::SharedCluster), shared, rank.value());
  };
  // LLVM has no intrinsic for this.
  bool isDouble = value.getType().isF64();
  std::string text = llvm::formatv(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.{0} [$0], $1, [$2];",
      isDouble ? "f64" : "f32");
  LLVM::InlineAsmOp::create(*this, Type(), ValueRange{inBlock(slot), value, inBlock(signal)}, text,
                            isDouble ? "l,d,l,~{memory}" : "l,f,l,~{memory}",
                            /*has_side_effects=*/true, /*is_align_stack=*/false,
                            LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
}

void KernelBuilder::awaitSignal(Value signal, Int parity) {
  repeatUntil([&] {
    return NVVM::MBarrierTryWaitOp::create(*this, getI1Type(), signal, parity.value(),
                                           /*ticks=*/Value(), NVVM::MemScopeKind::CLUSTER);
  });
}

} // namespace nf::ptx
