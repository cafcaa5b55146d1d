// Cuts the joint function at its tape ops.
#include "Labels.h"
#include "Tape.h"

#include "normfuse/Autodiff/Passes.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace nf {
namespace {

std::vector<Port> tapePorts(func::FuncOp function) {
  DenseSet<Value> afterProducts = valuesAfterProducts(function);
  std::vector<Port> ports;
  for (auto [save, label] :
       llvm::zip_equal(function.getOps<TapeSaveOp>(), labelsOfTape(function))) {
    Port port{Port::Role::Tape, static_cast<int>(ports.size()), label};
    Shape padded(shapeOf(save.getInput()));
    if (isKeptInBits(save.getInput(), afterProducts) && !save->hasAttr(kPinnedAttribute)) {
      port.bits = padded;
      padded.back() = pitchInBits(padded.back());
    }
    port.strides = Layout::rowMajor(static_cast<int>(padded.size())).stridesFor(padded);
    ports.push_back(std::move(port));
  }
  return ports;
}

void gatherResults(func::FuncOp function, Port::Role role, SmallVectorImpl<Value> &values,
                   SmallVectorImpl<Port> &ports) {
  for (auto [position, result] : llvm::enumerate(resultsOf(function))) {
    if (Port port = Port::ofResult(function, position); port.role == role) {
      values.push_back(result);
      ports.push_back(std::move(port));
    }
  }
}

LogicalResult keepForward(func::FuncOp function) {
  SmallVector<Value> values;
  SmallVector<Port, 4> ports;
  gatherResults(function, Port::Role::Result, values, ports);
  gatherResults(function, Port::Role::Update, values, ports);
  for (TapeSaveOp save : function.getOps<TapeSaveOp>())
    values.push_back(save.getInput());
  llvm::append_range(ports, tapePorts(function));
  setResults(function, values, ports);
  tidy(function);

  BitVector cotangents;
  for (BlockArgument argument : function.getArguments()) {
    Port port = Port::ofArgument(function, argument.getArgNumber());
    cotangents.push_back(port.role != Port::Role::Parameter);
    if (cotangents.back() && !argument.use_empty())
      return function.emitOpError("has a result or a tape entry that depends on a cotangent");
  }
  return function.eraseArguments(cotangents);
}

void keepBackward(func::FuncOp function) {
  for (auto [port, save] : llvm::zip_equal(tapePorts(function), function.getOps<TapeSaveOp>())) {
    Value entry = appendArgument(function, typeOf(save.getInput()), port);
    for (Operation *load : save->getUsers())
      load->replaceAllUsesWith(ValueRange(entry));
  }
  SmallVector<Value> values;
  SmallVector<Port, 4> ports;
  gatherResults(function, Port::Role::Gradient, values, ports);
  setResults(function, values, ports);
  tidy(function);
}

struct SplitPass : PassWrapper<SplitPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SplitPass)
  StringRef getArgument() const override { return "nf-split"; }
  StringRef getDescription() const override { return "Split @forward into its two directions"; }

  void runOnOperation() override {
    auto joint = getOperation().lookupSymbol<func::FuncOp>("forward");
    if (!joint || joint.isExternal())
      return;
    func::FuncOp backward = joint.clone();
    backward.setName("backward");
    getOperation().push_back(backward);
    keepBackward(backward);
    if (backward.getNumResults() == 0)
      backward.erase();
    if (failed(keepForward(joint)))
      signalPassFailure();
  }
};

} // namespace

std::unique_ptr<Pass> createSplitPass() { return std::make_unique<SplitPass>(); }

} // namespace nf
