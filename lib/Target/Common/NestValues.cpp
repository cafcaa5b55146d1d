#include "normfuse/Target/Common/NestValues.h"

using namespace mlir;

namespace nf {

bool NestValues::isReady(Operation *op) const {
  return op->getNumResults() == 1 &&
         !isa<kernel::ReduceOp, kernel::SumOp, kernel::WeightOp, kernel::StatisticOp>(op) &&
         !isKnown(op->getResult(0)) &&
         llvm::all_of(op->getOperands(), [&](Value operand) { return isKnown(operand); });
}

void NestValues::computeUniform(const kernel::NestAnalysis &nest, Argument argument, Emit emit) {
  Block *body = nest.nest().getBody();
  for (Operation &op : *body) {
    for (Value operand : op.getOperands())
      if (operand.getParentBlock() != body)
        import(operand, argument, emit);
    if (isReady(&op) && nest.levelOf(op.getResult(0)) == kernel::Level::Uniform)
      define(op.getResult(0), emit(&op));
  }
}

void NestValues::computeAcrossColumns(const kernel::NestAnalysis &nest, Emit emit) {
  for (Operation &op : *nest.nest().getBody())
    if (isReady(&op) && !variesByColumn(nest.levelOf(op.getResult(0))))
      define(op.getResult(0), emit(&op));
}

void NestValues::import(Value outside, Argument argument, Emit emit) {
  if (isKnown(outside))
    return;
  Operation *op = outside.getDefiningOp();
  if (!op || isa<kernel::AllocOp>(op))
    return define(outside, argument(outside));
  for (Value operand : op->getOperands())
    import(operand, argument, emit);
  define(outside, emit(op));
}

} // namespace nf
