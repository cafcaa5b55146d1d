// One tape serves every call of the backward pass; what a call leaves out is removed here.
#include "normfuse/Autodiff/Passes.h"
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"

using namespace mlir;

namespace nf {
namespace {

/// Removes the work on cotangents that do not arrive. Real zeros would not do: times an infinite
/// slope they give NaN.
class ZeroPropagator {
public:
  void add(Value value, OpBuilder &builder) {
    Value zero = Expr(builder, value.getLoc(), value).constant(0).broadcast(shapeOf(value));
    value.replaceAllUsesWith(zero);
    zeros_.insert(zero);
  }

  void visit(Operation *op, const DenseSet<Value> &arriving) {
    auto isZero = [&](Value operand) { return zeros_.contains(operand); };
    if (op->getNumResults() != 1 || llvm::none_of(op->getOperands(), isZero))
      return;
    OpBuilder builder(op);
    Expr result(builder, op->getLoc(), op->getResult(0));
    // A derived gradient is linear in its cotangents, and a written one is not called for none.
    if (!arriving.contains(result))
      return add(result, builder);
    if (!isa<AddOp, SubOp>(op))
      return;
    Expr rest = result.with(op->getOperand(isZero(op->getOperand(0)) ? 1 : 0));
    if (isa<SubOp>(op) && isZero(op->getOperand(0)))
      rest = -rest;
    replacements_.emplace_back(result, rest.broadcast(result.shape()));
  }

  void finish() {
    for (auto [from, to] : llvm::reverse(replacements_))
      from.replaceAllUsesWith(to);
  }

private:
  DenseSet<Value> zeros_;
  SmallVector<std::pair<Value, Value>> replacements_;
};

void dropCotangents(func::FuncOp function, const BitVector &absent) {
  DenseSet<Value> arriving;
  auto ops = llvm::to_vector(llvm::make_pointer_range(function.front()));
  ZeroPropagator zeros;
  auto builder = OpBuilder::atBlockBegin(&function.front());
  for (BlockArgument argument : function.getArguments())
    if (absent[argument.getArgNumber()])
      zeros.add(argument, builder);
  (void)function.eraseArguments(absent);
  arriving = backwardValues(function);
  for (Operation *op : ops)
    zeros.visit(op, arriving);
  zeros.finish();
  for (TieOp op : function.getOps<TieOp>())
    op.replaceAllUsesWith(op.getInput());
}

Port placed(Port port, const TensorForm &form, ArrayRef<Size> shape) {
  port.order = form.layout.order;
  port.strides = form.layout.stridesFor(shape, port.name());
  return port;
}

/// The value before it was rounded to its type in memory, which nf-simplify does ahead of a
/// broadcast.
Expr unrounded(const Expr &gradient) {
  if (auto broadcast = gradient.value().getDefiningOp<BroadcastOp>())
    return unrounded(gradient.with(broadcast.getInput())).broadcast(gradient.shape());
  auto convert = gradient.value().getDefiningOp<ConvertOp>();
  return convert ? gradient.with(convert.getInput()) : gradient;
}

void retypeCotangent(func::FuncOp function, BlockArgument argument, const TensorForm &form) {
  MLIRContext *context = function.getContext();
  unsigned position = argument.getArgNumber();
  Port port = placed(Port::ofArgument(function, position), form, shapeOf(argument));
  function.setArgAttrs(position, port.attributes(context));

  TensorType expected = typeOf(argument);
  argument.setType(expected.withElementType(elementTypeOf(context, form.dtype)));
  auto builder = OpBuilder::atBlockBegin(&function.front());
  auto converted = ConvertOp::create(builder, argument.getLoc(), expected, argument);
  argument.replaceUsesWithIf(converted,
                             [](OpOperand &use) { return !isa<ConvertOp>(use.getOwner()); });
  function.setType(
      FunctionType::get(context, function.front().getArgumentTypes(), function.getResultTypes()));
}

Value addedInto(func::FuncOp function, Value gradient, Port &port, const TensorForm &form) {
  OpBuilder builder(function.front().getTerminator());
  Expr exact = unrounded({builder, unnamed(gradient.getLoc()), gradient});
  Type stored = elementTypeOf(function.getContext(), form.dtype);
  bool isWide = stored.isF64() || typeOf(exact).getElementType().isF64();
  Type element = isWide ? builder.getF64Type() : builder.getF32Type();

  port = placed(port, form, exact.shape());
  BlockArgument buffer = appendArgument(function, typeOf(exact).withElementType(stored), port);
  port.into = buffer.getArgNumber();
  Expr before = exact.with(buffer).convert(element);
  return (before + exact.convert(element)).convert(stored);
}

/// The gradient of a Cache is read from its buffer, and overwrites it.
Value replacedIn(func::FuncOp function, BlockArgument buffer, Value gradient, Port &port,
                 const TensorForm &form) {
  retypeCotangent(function, buffer, form);
  port = placed(port, form, shapeOf(buffer));
  port.into = buffer.getArgNumber();
  OpBuilder builder(function.front().getTerminator());
  return unrounded({builder, unnamed(gradient.getLoc()), gradient})
      .convert(typeOf(buffer).getElementType());
}

BlockArgument bufferOfCache(func::FuncOp function, int parameter) {
  for (BlockArgument argument : function.getArguments())
    if (Port port = Port::ofArgument(function, argument.getArgNumber());
        port.role == Port::Role::Gradient && port.index == parameter)
      return argument;
  return nullptr;
}

void specialize(func::FuncOp function, const BackwardCall &call) {
  BitVector absent(function.getNumArguments());
  for (BlockArgument argument : function.getArguments()) {
    Port port = Port::ofArgument(function, argument.getArgNumber());
    if (port.role != Port::Role::Cotangent)
      continue;
    if (auto given = call.cotangents.find(port.index); given != call.cotangents.end())
      retypeCotangent(function, argument, given->second);
    else
      absent.set(argument.getArgNumber());
  }
  dropCotangents(function, absent);

  SmallVector<Value> values;
  SmallVector<Port, 4> ports;
  for (auto [position, gradient] : llvm::enumerate(resultsOf(function))) {
    Port port = Port::ofResult(function, position);
    auto wanted = call.gradients.find(port.index);
    if (wanted == call.gradients.end())
      continue;
    const std::optional<TensorForm> &buffer = wanted->second;
    if (BlockArgument own = bufferOfCache(function, port.index); own && buffer)
      values.push_back(replacedIn(function, own, gradient, port, *buffer));
    else
      values.push_back(buffer ? addedInto(function, gradient, port, *buffer) : gradient);
    ports.push_back(std::move(port));
  }
  setResults(function, values, ports);
  tidy(function);
}

struct SpecializeBackwardPass : FormulaPass<SpecializeBackwardPass> {
  static constexpr StringLiteral kName = "nf-specialize-backward";
  static constexpr StringLiteral kSummary =
      "Fit @backward to the cotangents and gradients of a call";

  explicit SpecializeBackwardPass(std::optional<BackwardCall> call) : call(std::move(call)) {}
  SpecializeBackwardPass(const SpecializeBackwardPass &other)
      : FormulaPass(other), call(other.call) {}

  void run(func::FuncOp function) {
    if (function.getName() == "backward")
      specialize(function, call ? *call : callFromOptions(function));
  }

  BackwardCall callFromOptions(func::FuncOp function) const {
    auto formOf = [](Value value) {
      return TensorForm{dtypeOf(typeOf(value).getElementType()),
                        Layout::rowMajor(typeOf(value).getRank())};
    };
    BackwardCall asked;
    for (BlockArgument argument : function.getArguments()) {
      Port port = Port::ofArgument(function, argument.getArgNumber());
      if (port.role == Port::Role::Cotangent && !llvm::is_contained(absent, port.index))
        asked.cotangents[port.index] = formOf(argument);
    }
    for (auto [position, gradient] : llvm::enumerate(resultsOf(function))) {
      int index = Port::ofResult(function, position).index;
      if (!llvm::is_contained(unwanted, index))
        asked.gradients[index] =
            llvm::is_contained(into, index) ? std::optional(formOf(gradient)) : std::nullopt;
    }
    return asked;
  }

  std::optional<BackwardCall> call;
  ListOption<int> absent{*this, "absent", llvm::cl::desc("Results with no cotangent")};
  ListOption<int> unwanted{*this, "unwanted", llvm::cl::desc("Parameters with no gradient")};
  ListOption<int> into{*this, "into", llvm::cl::desc("Parameters whose gradient adds to a buffer")};
};

} // namespace

std::unique_ptr<Pass> createSpecializeBackwardPass(std::optional<BackwardCall> call) {
  return std::make_unique<SpecializeBackwardPass>(std::move(call));
}

} // namespace nf
