// Reverse mode over the table in Rules.cpp.
#include "Rules.h"

#include "normfuse/Autodiff/Passes.h"
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"

using namespace mlir;

namespace nf {
namespace {

SmallVector<BlockArgument> floatTensors(func::FuncOp function) {
  return llvm::filter_to_vector(function.getArguments(), [&](BlockArgument argument) {
    Port port = Port::ofArgument(function, argument.getArgNumber());
    return typeOf(argument).getElementType().isFloat() && !port.isScalar;
  });
}

SmallVector<BlockArgument> differentiableTensors(func::FuncOp function) {
  return llvm::filter_to_vector(floatTensors(function), [&](BlockArgument argument) {
    return !Port::ofArgument(function, argument.getArgNumber()).isState;
  });
}

/// The values from which a gradient can flow back to `arguments`.
DenseSet<Value> activeValues(func::FuncOp function, ArrayRef<BlockArgument> arguments) {
  DenseSet<Value> active(arguments.begin(), arguments.end());
  for (Operation &op : function.front())
    for (OpOperand &operand : op.getOpOperands())
      if (active.contains(operand.get()) && passesGradient(operand))
        active.insert_range(op.getResults());
  return active;
}

/// Cotangents keep this type from end to end, so that a gradient is rounded once.
Type computeType(func::FuncOp function) {
  Builder builder(function.getContext());
  bool isWide = llvm::any_of(floatTensors(function), [](BlockArgument argument) {
    return typeOf(argument).getElementType().isF64();
  });
  return isWide ? builder.getF64Type() : builder.getF32Type();
}

/// Undoes the broadcast of `shape` to that of `share`.
Expr sumTo(const Expr &share, ArrayRef<Size> shape) {
  SmallVector<int64_t> axes = llvm::filter_to_vector(
      longAxes(share.shape()), [&](int64_t axis) { return shape.empty() || shape[axis] == 1; });
  return share.sum(axes).reshape(shape);
}

class Differentiator {
public:
  Differentiator(func::FuncOp function, ArrayRef<BlockArgument> arguments)
      : function_(function), builder_(function.front().getTerminator()), arguments_(arguments),
        active_(activeValues(function, arguments)), element_(computeType(function)) {}

  LogicalResult run() {
    auto forward =
        llvm::to_vector(llvm::make_pointer_range(function_.front().without_terminator()));
    for (auto [position, result] : llvm::enumerate(resultsOf(function_))) {
      results_.push_back(result);
      ports_.push_back(Port::ofResult(function_, position));
      if (ports_.back().role == Port::Role::Result && active_.contains(result))
        seed(result, ports_.back());
      if (ports_.back().role == Port::Role::Update)
        seedCache(result, function_.getArgument(*ports_.back().into));
    }
    for (Operation *op : llvm::reverse(forward))
      if (failed(propagate(op)))
        return failure();
    for (BlockArgument argument : arguments_)
      returnGradient(argument);
    setResults(function_, results_, ports_);
    function_.walk([](CustomGradientOp op) {
      op.replaceAllUsesWith(op.getValues());
      op.erase();
    });
    return success();
  }

private:
  void seed(Value result, Port port) {
    port.role = Port::Role::Cotangent;
    Value cotangent = appendArgument(function_, typeOf(result), port);
    accumulate(result, Expr(builder_, unnamed(result.getLoc()), cotangent).convert(element_));
  }

  /// The update of a Cache lays its rows so far over it. Later steps have left their gradient for
  /// those rows in a buffer, where this step leaves that of the rows before its append.
  void seedCache(Value update, BlockArgument cache) {
    Port port = Port::ofArgument(function_, cache.getArgNumber());
    if (!port.appended || !llvm::is_contained(arguments_, cache))
      return;
    if (auto convert = update.getDefiningOp<ConvertOp>())
      update = convert.getInput();
    auto rows = update.getDefiningOp<InsertOp>().getInput().getDefiningOp<InsertOp>();
    port.role = Port::Role::Gradient;
    port.appended.reset();
    Expr buffer(builder_, unnamed(rows.getLoc()),
                appendArgument(function_, typeOf(cache).withElementType(element_), port));
    size_t rank = buffer.shape().size();
    accumulate(rows, buffer.slice(shapeOf(rows), Shape(rank), SmallVector<int64_t>(rank, 1)));
    caches_[cache] = {rows.getBase(), buffer};
  }

  void accumulate(Value value, const Expr &share) {
    Value &total = cotangents_[value];
    total = total ? share.with(total) + share : share;
  }

  void propagate(CustomGradientOp op) {
    SmallVector<Value> arriving;
    for (Value result : op.getResults())
      if (Value cotangent = cotangents_.lookup(result))
        arriving.push_back(cotangent);
    if (arriving.empty())
      return;
    auto tied = [&](Value value) -> Value {
      return TieOp::create(builder_, op.getLoc(), value, arriving);
    };
    IRMapping copies;
    for (auto [result, argument] : llvm::zip_equal(op.getResults(), op.getBody()->getArguments())) {
      Expr value(builder_, unnamed(op.getLoc()), result);
      Value cotangent = cotangents_.lookup(result);
      copies.map(argument,
                 tied(cotangent ? cotangent : value.constant(0).broadcast(value.shape())));
    }
    for (Operation &inner : op.getBody()->without_terminator())
      builder_.clone(inner, copies);
    for (auto [input, share] :
         llvm::zip_equal(op.getInputs(), op.getBody()->getTerminator()->getOperands()))
      if (active_.contains(input))
        accumulate(input, {builder_, unnamed(op.getLoc()), tied(copies.lookupOrDefault(share))});
  }

  LogicalResult propagate(Operation *op) {
    if (auto custom = dyn_cast<CustomGradientOp>(op)) {
      propagate(custom);
      return success();
    }
    Value cotangent = op->getNumResults() == 1 ? cotangents_.lookup(op->getResult(0)) : nullptr;
    if (!cotangent)
      return success();
    for (OpOperand &operand : op->getOpOperands()) {
      if (!active_.contains(operand.get()) || !passesGradient(operand))
        continue;
      std::optional<Expr> share = pullBack(operand, {builder_, unnamed(op->getLoc()), cotangent});
      if (!share)
        return op->emitOpError("is not a primitive; run nf-decompose first");
      accumulate(operand.get(), sumTo(*share, shapeOf(operand.get())));
    }
    return success();
  }

  void returnGradient(BlockArgument argument) {
    Expr gradient(builder_, unnamed(argument.getLoc()), argument);
    Value cotangent = cotangents_.lookup(argument);
    if (auto [before, buffer] = caches_.lookup(argument); buffer)
      cotangent = gradient.make<InsertOp>(buffer.getType(), cotangents_.at(before), buffer,
                                          ArrayRef<Size>(Shape(shapeOf(buffer).size())));
    gradient = cotangent ? gradient.with(cotangent)
                         : gradient.convert(element_).constant(0).broadcast(shapeOf(argument));
    results_.push_back(gradient.convert(typeOf(argument).getElementType()));

    Port port = Port::ofArgument(function_, argument.getArgNumber());
    port.role = Port::Role::Gradient;
    port.appended.reset();
    if (!port.order.empty())
      port.strides = Layout::dense(port.order).stridesFor(shapeOf(argument));
    ports_.push_back(std::move(port));
  }

  func::FuncOp function_;
  OpBuilder builder_;
  ArrayRef<BlockArgument> arguments_;
  DenseSet<Value> active_;
  Type element_;
  DenseMap<Value, Value> cotangents_;
  /// By Cache: its rows before the append, and the buffer for its gradient.
  DenseMap<Value, std::pair<Value, Value>> caches_;
  SmallVector<Value> results_;
  SmallVector<Port, 4> ports_;
};

struct DifferentiatePass : FormulaPass<DifferentiatePass> {
  static constexpr StringLiteral kName = "nf-differentiate";
  static constexpr StringLiteral kSummary = "Add cotangent arguments and gradient results";

  explicit DifferentiatePass(std::optional<std::vector<int>> chosen) : chosen(std::move(chosen)) {}
  DifferentiatePass(const DifferentiatePass &other) : FormulaPass(other), chosen(other.chosen) {}

  void run(func::FuncOp function) {
    SmallVector<BlockArgument> arguments = differentiableTensors(function);
    if (parameters.hasValue())
      chosen.emplace(parameters.begin(), parameters.end());
    if (chosen)
      llvm::erase_if(arguments, [&](BlockArgument argument) {
        return !llvm::is_contained(*chosen,
                                   Port::ofArgument(function, argument.getArgNumber()).index);
      });
    if (failed(Differentiator(function, arguments).run()))
      return signalPassFailure();
    tidy(function);
  }

  std::optional<std::vector<int>> chosen;
  ListOption<int> parameters{*this, "parameters", llvm::cl::desc("The parameters, by index")};
};

} // namespace

std::unique_ptr<Pass> createDifferentiatePass(std::optional<std::vector<int>> parameters) {
  return std::make_unique<DifferentiatePass>(std::move(parameters));
}

std::vector<bool> differentiableResults(Operation *op) {
  auto function = cast<func::FuncOp>(op);
  DenseSet<Value> active = activeValues(function, differentiableTensors(function));
  std::vector<bool> found;
  for (auto [position, result] : llvm::enumerate(resultsOf(function)))
    if (Port::ofResult(function, position).role == Port::Role::Result)
      found.push_back(active.contains(result));
  return found;
}

} // namespace nf
