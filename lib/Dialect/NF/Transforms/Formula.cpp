#include "normfuse/Dialect/NF/Transforms/Formula.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace nf {

Expr Expr::constant(double number) const {
  return with(ConstantOp::create(*builder_, location_, number, typeOf(value_).getElementType()));
}

Expr Expr::size(const Size &size) const { return make<SizeOp>(typeOf(value_).withShape({}), size); }

Expr Expr::compare(Predicate predicate, Value other) const {
  return make<CompareOp>(predicate, value_, other);
}

Expr Expr::compare(Predicate predicate, double number) const {
  return compare(predicate, constant(number).value());
}

Expr Expr::convert(Type elementType) const {
  return make<ConvertOp>(typeOf(value_).withElementType(elementType), value_);
}

Expr Expr::broadcast(ArrayRef<Size> shape) const {
  return make<BroadcastOp>(typeOf(value_).withShape(shape), value_);
}

Expr Expr::reshape(ArrayRef<Size> shape) const {
  return make<ReshapeOp>(typeOf(value_).withShape(shape), value_);
}

Expr Expr::transpose(ArrayRef<int64_t> axes) const {
  Shape moved(llvm::map_range(axes, [&](int64_t axis) { return shape()[axis]; }));
  return make<TransposeOp>(typeOf(value_).withShape(moved), value_, axes);
}

Expr Expr::transposed() const {
  auto axes = llvm::to_vector(llvm::seq(std::ssize(shape())));
  std::swap(axes.back(), axes.end()[-2]);
  return transpose(axes);
}

Expr Expr::slice(ArrayRef<Size> shape, ArrayRef<Size> starts, ArrayRef<int64_t> steps) const {
  return make<SliceOp>(typeOf(value_).withShape(shape), value_, starts, steps);
}

Expr Expr::reduce(ReduceKind kind, ArrayRef<int64_t> axes) const {
  return make<ReduceOp>(kind, value_, axes);
}

Location unnamed(Location location) {
  auto named = dyn_cast<NameLoc>(location);
  return named ? unnamed(named.getChildLoc()) : location;
}

void replaceKeepingName(RewriterBase &rewriter, Operation *op, const Expr &value) {
  Value result = value.broadcast(shapeOf(op->getResult(0)));
  Operation *made = result.getDefiningOp();
  if (made && made->getLoc() == unnamed(op->getLoc()))
    made->setLoc(op->getLoc());
  rewriter.replaceOp(op, result);
}

bool isPrimitive(Operation *op) {
  return !op->hasTrait<trait::Composite>() &&
         (op->hasTrait<trait::Elementwise>() || op->hasTrait<trait::View>() ||
          isa<ConstantOp, SizeOp, IntegerOp, RandomMaskOp, TriangleOp, ReduceOp, DotOp, InsertOp,
              IotaOp, GatherOp, ScatterOp, ScanOp, FusedChainOp>(op));
}

DenseSet<Value> tileValues(func::FuncOp function) {
  DenseSet<Value> values;
  for (Operation &op : function.front()) {
    auto isTile = [&](Value operand) { return values.contains(operand); };
    if (auto dot = dyn_cast<DotOp>(op);
        dot ? dot.getTile() == Tile::Result
            : (op.hasTrait<trait::Elementwise>() || isa<TieOp>(op)) &&
                  llvm::any_of(op.getOperands(), isTile))
      values.insert(op.getResult(0));
  }
  return values;
}

Size countAlong(ArrayRef<Size> shape, ArrayRef<int64_t> axes) {
  Size count = 1;
  for (int64_t axis : axes)
    count *= shape[axis];
  return count;
}

SmallVector<int64_t> longAxes(ArrayRef<Size> shape) {
  return llvm::filter_to_vector(llvm::seq<int64_t>(shape.size()),
                                [&](int64_t axis) { return shape[axis] != 1; });
}

DenseMap<Value, size_t> ranksAhead(func::FuncOp function, bool crossesReductions) {
  DenseMap<Value, size_t> ranks;
  for (Operation &op : llvm::reverse(function.front().without_terminator())) {
    for (Value result : op.getResults()) {
      size_t rank = std::max(ranks.lookup(result), rankOf(result));
      ranks[result] = rank;
      if (!isa<DotOp, FusedChainOp>(op) && (crossesReductions || !isa<ReduceOp>(op)))
        for (Value operand : op.getOperands())
          ranks[operand] = std::max(ranks.lookup(operand), rank);
    }
  }
  return ranks;
}

std::optional<Size> divisorOfCentred(Value value, ArrayRef<int64_t> axes) {
  auto difference = value.getDefiningOp<SubOp>();
  auto mean = difference ? difference.getRhs().getDefiningOp<DivOp>() : nullptr;
  auto total = mean ? mean.getLhs().getDefiningOp<ReduceOp>() : nullptr;
  auto count = mean ? mean.getRhs().getDefiningOp<SizeOp>() : nullptr;
  if (!total || !count || total.getKind() != ReduceKind::Sum ||
      total.getInput() != difference.getLhs())
    return std::nullopt;
  Shape reduced(shapeOf(value));
  for (int64_t axis : axes)
    reduced[axis] = 1;
  return shapeOf(total) == ArrayRef(reduced) ? std::optional(count.getValue()) : std::nullopt;
}

DenseSet<Value> backwardValues(func::FuncOp function) {
  DenseSet<Value> values;
  for (BlockArgument argument : function.getArguments())
    if (llvm::is_contained({Port::Role::Cotangent, Port::Role::Gradient},
                           Port::ofArgument(function, argument.getArgNumber()).role))
      values.insert(argument);
  for (Operation &op : function.front())
    if (llvm::any_of(op.getOperands(), [&](Value operand) { return values.contains(operand); }))
      values.insert_range(op.getResults());
  return values;
}

DenseSet<Value> valuesAfterProducts(func::FuncOp function) {
  DenseSet<Value> values, afterReductions;
  for (Operation &op : function.front()) {
    auto follows = [&](Value operand) {
      return values.contains(operand) &&
             (isa<ReshapeOp>(op) || rankOf(operand) == rankOf(op.getResult(0)));
    };
    auto waits = [&](Value operand) {
      return afterReductions.contains(operand) || (isa<ReduceOp>(op) && values.contains(operand));
    };
    bool isMap = op.hasTrait<trait::Elementwise>() || op.hasTrait<trait::View>();
    if (isChained(&op) || isa<FusedChainOp>(op))
      continue;
    if (!isa<DotOp>(op) && llvm::any_of(op.getOperands(), waits))
      afterReductions.insert_range(op.getResults());
    else if (isa<DotOp>(op) || (isMap && llvm::any_of(op.getOperands(), follows)))
      values.insert(op.getResult(0));
  }
  return values;
}

bool canShareKernel(DotOp a, DotOp b) {
  return a != b && (a.getLhs() == b.getLhs() || a.getRhs() == b.getRhs()) &&
         a.getAxes() == b.getAxes() && a->getOperandTypes() == b->getOperandTypes();
}

DenseSet<Value> valuesBehind(ValueRange roots) {
  DenseSet<Value> values;
  for (SmallVector<Value> work(roots); !work.empty();) {
    Value value = work.pop_back_val();
    if (Operation *op = value.getDefiningOp(); values.insert(value).second && op)
      llvm::append_range(work, op->getOperands());
  }
  return values;
}

void tidy(func::FuncOp function) {
  (void)applyPatternsGreedily(function, FrozenRewritePatternSet(),
                              GreedyRewriteConfig().setUseTopDownTraversal());
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance(function);
  eliminateCommonSubExpressions(rewriter, dominance, function);
}

} // namespace nf
