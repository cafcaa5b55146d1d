// Gives every tensor between regions its memory, and every launch its name.
#include "Bits.h"
#include "ChainEmitter.h"
#include "ProductEmitter.h"

#include "normfuse/Conversion/Passes.h"
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"
#include "normfuse/Support/Layout.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace nf {
namespace {

/// A name that PTX and ELF both accept, whatever the user called the function.
std::string symbolFrom(StringRef name) {
  constexpr size_t kMaxLength = 64;
  std::string symbol = "nf_";
  for (char letter : name.take_front(kMaxLength))
    symbol += llvm::isAlnum(letter) ? letter : '_';
  return symbol;
}

class ProgramBuilder {
public:
  ProgramBuilder(func::FuncOp function, StringRef name)
      : function_(function), stem_(symbolFrom(name)), body_(std::make_unique<Block>()) {}

  LogicalResult run() {
    for (BlockArgument argument : function_.getArguments())
      memory_[argument] =
          addOperand(argument, Port::ofArgument(function_, argument.getArgNumber()));
    for (OpOperand &returned : function_.front().getTerminator()->getOpOperands())
      if (failed(placeResult(returned)))
        return function_.emitOpError("has a result that is not its own; run nf-fuse first");
    for (Operation &op : function_.front().without_terminator()) {
      if (auto region = dyn_cast<FusedOp>(op))
        emitNest(region, launchFor(region), memory_);
      else if (auto product = dyn_cast<FusedMatmulOp>(op))
        emitProduct(product, launchFor(product), memory_);
      else if (auto chain = dyn_cast<FusedChainOp>(op))
        emitChain(chain, launchFor(chain), memory_);
      else if (!isa<ReshapeOp>(op) || failed(view(op.getOperand(0), op.getResult(0))))
        return op.emitOpError("is outside every region; run nf-fuse first");
    }
    for (auto &[buffer, shape] : bitResults_)
      legalizeBitStores(buffer, shape, stem_ + "_bits_" + std::to_string(buffer.getArgNumber()));
    replaceBody();
    return success();
  }

private:
  Memory addOperand(Value value, const Port &port) {
    Builder builder(function_.getContext());
    Type type = port.isScalar ? typeOf(value).getElementType() : bufferTypeOf(typeOf(value));
    if (port.bits)
      type = kernel::BufferType::get(builder.getContext(), builder.getI1Type());
    NamedAttrList attributes;
    // The runtime aligns the tape's entries, so no call needs to show it.
    Size address = port.role == Port::Role::Tape ? 0 : addressSymbol(port.name());
    if (!port.isScalar)
      attributes.set(kernel::kAddressAttribute, SizeAttr::get(builder.getContext(), address));
    attributes_.push_back(attributes.getDictionary(builder.getContext()));
    return {body_->addArgument(type, value.getLoc()),
            Shape(port.strides.begin(), port.strides.end())};
  }

  LogicalResult placeResult(OpOperand &returned) {
    Value result = returned.get();
    Port port = Port::ofResult(function_, returned.getOperandNumber());
    Value &buffer = outputs_[{port.role, port.index}];
    if (!buffer) {
      buffer =
          (port.into ? memory_.at(function_.getArgument(*port.into)) : addOperand(result, port))
              .buffer;
      if (port.bits)
        bitResults_.emplace_back(cast<BlockArgument>(buffer), *port.bits);
    }
    Memory memory{buffer, Shape(port.strides.begin(), port.strides.end()), port.offset};
    if (!memory_.try_emplace(result, std::move(memory)).second)
      return failure();
    auto reshape = result.getDefiningOp<ReshapeOp>();
    return reshape ? view(result, reshape.getInput()) : success();
  }

  /// Puts `to` in the memory of `from`, which has another shape.
  LogicalResult view(Value from, Value to) {
    Memory memory = memory_.at(from);
    std::optional<Shape> strides = reshapeStrides(shapeOf(from), memory.strides, shapeOf(to));
    if (strides)
      memory_.try_emplace(to, Memory{memory.buffer, *strides, memory.offset});
    return success(memory_.contains(to));
  }

  template <typename Op>
  kernel::LaunchOp launchFor(Op region) {
    kernel::LaunchOp &launch = launches_[region.getLaunch()];
    if (!launch) {
      OpBuilder builder(function_.getContext());
      builder.setInsertionPointToEnd(body_.get());
      launch = kernel::LaunchOp::create(builder, region.getLoc(),
                                        stem_ + "_" + std::to_string(region.getLaunch()));
      launch.getRegion().emplaceBlock();
    }
    return launch;
  }

  void replaceBody() {
    OpBuilder builder(function_.getContext());
    builder.setInsertionPointToEnd(body_.get());
    func::ReturnOp::create(builder, function_.getLoc());
    function_.removeResAttrsAttr();
    function_.setType(builder.getFunctionType(body_->getArgumentTypes(), {}));
    function_.setAllArgAttrs(attributes_);
    function_.getBody().dropAllReferences();
    function_.front().erase();
    function_.getBody().push_back(body_.release());
  }

  func::FuncOp function_;
  std::string stem_;
  std::unique_ptr<Block> body_;
  SmallVector<DictionaryAttr> attributes_;
  MemoryMap memory_;
  std::map<std::pair<Port::Role, int>, Value> outputs_;
  std::vector<std::pair<BlockArgument, Shape>> bitResults_;
  DenseMap<uint64_t, kernel::LaunchOp> launches_;
};

struct FormKernelsPass : FormulaPass<FormKernelsPass> {
  static constexpr StringLiteral kName = "nf-form-kernels";
  static constexpr StringLiteral kSummary = "Turn fused regions into nests of the kernel dialect";

  explicit FormKernelsPass(std::string name) : stem(std::move(name)) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<kernel::KernelDialect, arith::ArithDialect, math::MathDialect>();
  }

  void run(func::FuncOp function) {
    if (failed(ProgramBuilder(function, stem.empty() ? function.getName() : stem).run()))
      signalPassFailure();
  }

  std::string stem;
};

} // namespace

std::unique_ptr<Pass> createFormKernelsPass(std::string name) {
  return std::make_unique<FormKernelsPass>(std::move(name));
}

} // namespace nf
