#include "Operands.h"

using namespace mlir;

namespace nf {

bool isWholeView(Operation *op) { return isa_and_present<ReshapeOp, TransposeOp, BroadcastOp>(op); }

Value behindWholeViews(Value value) {
  while (isWholeView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

static void roundBeforeViews(OpOperand &operand) {
  auto rounding = behindWholeViews(operand.get()).getDefiningOp<ConvertOp>();
  if (!rounding)
    return;
  Type narrow = rounding.getType().getElementType();
  SmallVector<Operation *> views;
  Value source = rounding.getInput();
  for (Operation *op; (op = source.getDefiningOp()) && op->hasTrait<trait::View>();) {
    views.push_back(op);
    source = op->getOperand(0);
  }
  auto widening = source.getDefiningOp<ConvertOp>();
  if (widening && widening.getInput().getType().getElementType() == narrow &&
      narrow.getIntOrFloatBitWidth() < typeOf(source).getElementType().getIntOrFloatBitWidth()) {
    source = widening.getInput();
  } else {
    source = behindWholeViews(rounding.getInput());
    views.erase(llvm::find_if_not(views, isWholeView), views.end());
  }

  OpBuilder builder(rounding);
  Value value = Expr(builder, rounding.getLoc(), source).convert(narrow);
  for (Operation *view : llvm::reverse(views)) {
    Operation *copy = builder.clone(*view);
    copy->setOperand(0, value);
    value = copy->getResult(0);
    value.setType(typeOf(value).withElementType(narrow));
  }
  rounding.replaceAllUsesWith(value);
}

void roundOperandsBeforeViews(func::FuncOp function) {
  for (DotOp dot : function.getOps<DotOp>())
    for (OpOperand &operand : dot->getOpOperands())
      roundBeforeViews(operand);
}

} // namespace nf
