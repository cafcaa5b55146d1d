#include "Interface.h"

#include "Diagnostics.h"

#include "normfuse/Autodiff/Passes.h"
#include "normfuse/Dialect/NF/Transforms/Formula.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"
#include "normfuse/Frontend/Import.h"
#include "normfuse/Support/Headroom.h"

using namespace mlir;

namespace nf {
namespace {

Operand::Role roleOf(const Port &port) {
  switch (port.role) {
  case Port::Role::Parameter:
  case Port::Role::Update:
    return Operand::Role::Parameter;
  case Port::Role::Result:
    return Operand::Role::Result;
  case Port::Role::Tape:
    return Operand::Role::Tape;
  case Port::Role::Cotangent:
    return Operand::Role::Cotangent;
  case Port::Role::Gradient:
    break;
  }
  return Operand::Role::Gradient;
}

Operand operandOf(const Port &port, Value value) {
  Operand operand{.role = roleOf(port),
                  .index = port.index,
                  .name = port.name(),
                  .label = port.label,
                  .isScalar = port.isScalar,
                  .dtype = dtypeOf(typeOf(value).getElementType()),
                  .sizes = shapeOf(value).vec(),
                  .strides = port.strides,
                  .isInteger = port.isScalar && typeOf(value).isInteger(),
                  .probabilityAt = port.probabilityAt,
                  .isPosition = port.isPosition};
  if (port.appended)
    operand.appended.assign(port.appended->begin(), port.appended->end());
  // The runtime knows whole bytes only.
  if (port.bits) {
    operand.label += ", in bits";
    operand.dtype = DType::I8;
    operand.sizes.back() = floorDiv(pitchInBits(operand.sizes.back()), 8);
    operand.strides = Layout::rowMajor(typeOf(value).getRank()).stridesFor(operand.sizes);
  }
  return operand;
}

/// The sizes along a row, and those of a weight. The first axis and those of `...` are taken
/// to be a batch, a sequence or a resolution, which keep changing.
std::vector<std::string> shapingSizes(func::FuncOp function) {
  std::set<std::string> names;
  DenseSet<Value> tiles = tileValues(function);
  for (auto reduction : function.getOps<ReduceOp>()) {
    if (tiles.contains(reduction.getInput()))
      continue;
    ArrayRef<Size> shape = shapeOf(reduction.getInput());
    SmallVector<int64_t> axes = longAxes(shape);
    for (int64_t axis : llvm::reverse(ArrayRef(axes).drop_front(axes.size() > 1 ? 1 : 0))) {
      if (!llvm::is_contained(reduction.getAxes(), axis))
        break;
      shape[axis].collectSymbols(names);
    }
  }
  for (auto dot : function.getOps<DotOp>()) {
    if (dot.getTile())
      continue;
    ArrayRef<Size> rhs = shapeOf(dot.getRhs());
    for (int64_t axis : dot.getAxes())
      rhs[axis].collectSymbols(names);
    if (rankOf(dot.getRhs()) <= 2)
      rhs.back().collectSymbols(names);
  }
  size_t rank = 0;
  for (Value argument : function.getArguments())
    rank = std::max(rank, shapeOf(argument).size());
  for (Value argument : function.getArguments())
    if (ArrayRef<Size> shape = shapeOf(argument); !shape.empty() && shape.size() < rank)
      shape.back().collectSymbols(names);
  // The number of keys is a sequence's length, whatever has it as its last axis.
  for (Value tile : tiles)
    if (std::optional<std::string> keys = shapeOf(tile).end()[-2].asSymbol())
      names.erase(*keys);
  std::erase_if(names, [](const std::string &name) { return name.starts_with("rest."); });
  for (unsigned position = 0; position < function.getNumArguments(); ++position)
    if (Port port = Port::ofArgument(function, position); port.isPosition)
      names.erase(port.label);
  return {names.begin(), names.end()};
}

/// The part of an argument that `view` shows. Past a reshape that would need a copy, it is all of
/// what was reshaped.
IndexCheck partBehind(func::FuncOp function, Value view) {
  SmallVector<Operation *> ops;
  for (Operation *op; (op = view.getDefiningOp()); view = op->getOperand(0))
    ops.push_back(op);
  unsigned position = cast<BlockArgument>(view).getArgNumber();
  IndexCheck part{static_cast<int>(position), 0, shapeOf(view).vec(),
                  Port::ofArgument(function, position).strides};
  for (Operation *op : llvm::reverse(ops)) {
    ArrayRef<Size> shape = shapeOf(op->getResult(0));
    if (auto slice = dyn_cast<SliceOp>(op)) {
      for (auto [stride, start, step] :
           llvm::zip_equal(part.strides, slice.getStarts(), slice.getSteps()))
        part.offset += start * std::exchange(stride, stride * step);
    } else if (auto transpose = dyn_cast<TransposeOp>(op)) {
      const std::vector<Size> before = part.strides;
      for (auto [stride, axis] : llvm::zip_equal(part.strides, transpose.getAxes()))
        stride = before[axis];
    } else if (std::optional<Shape> strides = reshapeStrides(part.sizes, part.strides, shape)) {
      part.strides.assign(strides->begin(), strides->end());
    } else {
      break;
    }
    part.sizes = shape.vec();
  }
  return part;
}

} // namespace

std::vector<Check> takeChecks(func::FuncOp function, const Source &source) {
  std::vector<Check> checks;
  for (RequireOp op : llvm::make_early_inc_range(function.getOps<RequireOp>())) {
    auto kind = op.getAtLeast() ? Condition::Kind::NonNegative : Condition::Kind::Zero;
    checks.push_back({Condition{kind, op.getValue()}, placeOf(op.getLoc(), source),
                      op.getMessage().str(), op.getValues().vec()});
    op.erase();
  }
  return checks;
}

std::vector<IndexCheck> takeIndexChecks(func::FuncOp function, const Source &source) {
  std::vector<IndexCheck> checks;
  function.walk([&](RequireIndicesOp op) {
    IndexCheck &check = checks.emplace_back(partBehind(function, op.getIndices()));
    check.least = op.getLeast();
    check.limit = op.getLimit();
    if (IntegerAttr ignored = op.getIgnoredAttr())
      check.ignored = ignored.getInt();
    check.location = placeOf(op.getLoc(), source);
    op.erase();
  });
  return checks;
}

std::vector<Operand> operandsOf(func::FuncOp function) {
  std::vector<Operand> operands;
  for (BlockArgument argument : function.getArguments()) {
    operands.push_back(operandOf(Port::ofArgument(function, argument.getArgNumber()), argument));
    operands.back().isRead = !argument.use_empty();
  }
  for (auto [position, result] : llvm::enumerate(resultsOf(function))) {
    Port port = Port::ofResult(function, position);
    Operand &written =
        port.into ? operands[*port.into] : operands.emplace_back(operandOf(port, result));
    written.isWritten = true;
  }
  return operands;
}

Result<Interface> describe(const Source &source, const Signature &signature,
                           const SymbolValues &example) {
  NF_TRY(checkHeadroom());
  MLIRContext context(MLIRContext::Threading::DISABLED);
  Diagnostics diagnostics(context, source);
  SizeFacts facts({}, example);
  NF_ASSIGN(module, importFunction(context, source, signature, facts));
  auto function = module->lookupSymbol<func::FuncOp>("forward");
  std::vector<Check> checks = takeChecks(function, source);
  PassManager passes(&context);
  passes.addNestedPass<func::FuncOp>(createDecomposePass());
  passes.addNestedPass<func::FuncOp>(createChainProductsPass());
  NF_TRY(diagnostics.run(passes, *module));
  return Interface{.operands = operandsOf(function),
                   .checks = std::move(checks),
                   .isDifferentiable = differentiableResults(function),
                   .returnsTuple = function->hasAttr(kTupleAttribute),
                   .shapingSizes = shapingSizes(function),
                   .fixedSizes = facts.fixed()};
}

} // namespace nf
