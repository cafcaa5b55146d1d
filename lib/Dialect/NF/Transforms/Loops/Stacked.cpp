#include "Stacked.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace nf {

template <typename T>
static SmallVector<T, 4> prepended(T first, ArrayRef<T> rest) {
  SmallVector<T, 4> all(rest);
  all.insert(all.begin(), std::move(first));
  return all;
}

static SmallVector<int64_t, 4> shifted(ArrayRef<int64_t> axes) {
  return llvm::map_to_vector<4>(axes, [](int64_t axis) { return axis + 1; });
}

SetVector<Value> valuesUsedBy(Operation *op) {
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return used;
}

Shape Stacked::withSteps(ArrayRef<Size> shape) const { return prepended(length_, shape); }

Expr Stacked::aligned(Value value, size_t rank) const {
  auto [stacked, varies] = at(value);
  Expr found(builder_, unnamed(value.getLoc()), stacked);
  if (!varies && shapeOf(value).empty())
    return found;
  Shape shape = prepended(varies ? length_ : Size(1), shapeOf(value));
  shape.resize(rank + 1, 1);
  return found.reshape(shape);
}

Expr Stacked::whole(Value value) const {
  return aligned(value, shapeOf(value).size()).broadcast(withSteps(shapeOf(value)));
}

LogicalResult Stacked::add(Operation *op) {
  SetVector<Value> used = valuesUsedBy(op);
  if (llvm::none_of(used, [&](Value value) { return at(value).varies; })) {
    IRMapping same;
    for (Value value : used)
      same.map(value, at(value).value);
    Operation *made = builder_.clone(*op, same);
    for (auto [result, copy] : llvm::zip_equal(op->getResults(), made->getResults()))
      values_[result] = {copy};
    return success();
  }
  if (auto custom = dyn_cast<CustomGradientOp>(op))
    return addGradient(custom);
  if (isa<RandomMaskOp>(op))
    return emitError(op->getLoc(), "the probability of a dropout cannot change from step to step");
  if (!op->hasTrait<trait::Elementwise>() && !op->hasTrait<trait::View>() &&
      !isa<InsertOp, ReduceOp, DotOp>(op))
    return op->emitOpError("cannot be in a loop");

  Value result = op->getResult(0);
  bool broadcasts = op->hasTrait<trait::Elementwise>() || isa<BroadcastOp, DotOp>(op);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) -> Value {
    return broadcasts ? aligned(operand, shapeOf(result).size()) : whole(operand);
  });
  Operation *made = builder_.clone(*op);
  made->setOperands(operands);
  made->getResult(0).setType(typeOf(result).withShape(withSteps(shapeOf(result))));
  if (auto reduce = dyn_cast<ReduceOp>(made))
    reduce.setAxes(shifted(reduce.getAxes()));
  if (auto dot = dyn_cast<DotOp>(made))
    dot.setAxes(shifted(dot.getAxes()));
  if (auto transpose = dyn_cast<TransposeOp>(made))
    transpose.setAxes(prepended<int64_t>(0, shifted(transpose.getAxes())));
  if (auto insert = dyn_cast<InsertOp>(made))
    insert.setStarts(prepended(Size(0), insert.getStarts()));
  if (auto slice = dyn_cast<SliceOp>(made)) {
    slice.setStarts(prepended(Size(0), slice.getStarts()));
    slice.setSteps(prepended<int64_t>(1, slice.getSteps()));
  }
  define(result, made->getResult(0));
  return success();
}

// An input that all steps share is repeated, so that its gradient is the sum of theirs.
LogicalResult Stacked::addGradient(CustomGradientOp op) {
  auto allWhole = [&](ValueRange values) {
    return llvm::map_to_vector(values, [&](Value value) { return whole(value).value(); });
  };
  SmallVector<Value> values = allWhole(op.getValues()), inputs = allWhole(op.getInputs());
  auto made = CustomGradientOp::create(builder_, op.getLoc(), TypeRange(ValueRange(values)), values,
                                       inputs);
  OpBuilder::InsertionGuard guard(builder_);
  Block *body = builder_.createBlock(&made.getRegion());
  for (auto [cotangent, result, stacked] :
       llvm::zip_equal(op.getBody()->getArguments(), op.getResults(), made.getResults())) {
    define(cotangent, body->addArgument(stacked.getType(), cotangent.getLoc()));
    define(result, stacked);
  }
  for (Operation &inner : op.getBody()->without_terminator())
    if (failed(add(&inner)))
      return failure();
  YieldOp::create(builder_, op.getLoc(), allWhole(op.getBody()->getTerminator()->getOperands()));
  return success();
}

} // namespace nf
