// The elements of scans and of sums over their steps: what one row hands to the next.
#include "Arithmetic.h"
#include "Elements.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace nf {

Value Elements::scan(ScanOp op, Index index) {
  index[op.getAxis()] = indexAlong(*region_.steps).front();
  auto operands = llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &operand) {
    return emit(operand.get(), indexOfOperand(operand, index));
  });
  auto known = llvm::find_if(recurrences_, [&](Recurrence &other) {
    return other.operands == operands &&
           OperationEquivalence::isRegionEquivalentTo(&other.op.getRegion(), &op.getRegion(),
                                                      OperationEquivalence::IgnoreLocations);
  });
  const Recurrence &step =
      known != recurrences_.end() ? *known : recurrences_.emplace_back(emitStep(op, operands));
  if (op.getWhen() == When::Before)
    return step.before[op.getCarry()];
  if (op.getWhen() == When::After || region_.steps == kNoLoop)
    return step.after[op.getCarry()];
  return kernel::LastOp::create(builder_, op.getLoc(), step.before[op.getCarry()]);
}

Elements::Recurrence Elements::emitStep(ScanOp op, SmallVector<Value> operands) {
  Recurrence step{op, operands};
  bool hasRows = region_.steps != kNoLoop;
  bool isShared = longAxes(op.getDomain()).size() == 1;
  for (Value &carry : MutableArrayRef<Value>(operands).take_front(op.getInitial().size())) {
    if (hasRows)
      carry = kernel::CarryOp::create(builder_, op.getLoc(), carry, isShared);
    step.before.push_back(carry);
  }
  IRMapping elements;
  elements.map(op.getBody()->getArguments(), operands);
  auto operandsOf = [&](Operation *inner) {
    return llvm::map_to_vector(inner->getOperands(),
                               [&](Value operand) { return elements.lookup(operand); });
  };
  for (Operation &inner : op.getBody()->without_terminator())
    elements.map(inner.getResult(0), emitArithmetic(builder_, &inner, operandsOf(&inner)));
  step.after = operandsOf(op.getBody()->getTerminator());
  if (hasRows)
    for (auto [next, carry] : llvm::zip_equal(step.after, step.before))
      kernel::PassOp::create(builder_, op.getLoc(), next, carry);
  return step;
}

// Kahan's sum, whose error does not grow with the number of steps.
Value Elements::sumOverSteps(ReduceOp op) {
  Value term = inputOf(op);
  ImplicitLocOpBuilder b(op.getLoc(), builder_);
  auto constant = [&](double number) -> Value {
    return arith::ConstantOp::create(b, b.getFloatAttr(term.getType(), number));
  };
  Value zero = constant(0);
  Value sum = kernel::CarryOp::create(b, zero, rankOf(op) == 0);
  Value excess = kernel::CarryOp::create(b, zero, rankOf(op) == 0);
  Value due = arith::SubFOp::create(b, term, excess), next = arith::AddFOp::create(b, sum, due);
  Value error = arith::SubFOp::create(b, arith::SubFOp::create(b, next, sum), due);
  // An infinite sum must not turn into NaN.
  Value isFinite = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT,
                                         math::AbsFOp::create(b, error), constant(INFINITY));
  kernel::PassOp::create(b, next, sum);
  kernel::PassOp::create(b, arith::SelectOp::create(b, isFinite, error, zero), excess);
  return kernel::LastOp::create(b, sum);
}

} // namespace nf
