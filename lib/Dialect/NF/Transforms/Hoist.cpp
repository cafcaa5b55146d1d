// Marks the small values that a small kernel should prepare for a large one: those that come from
// partial results, which need such a kernel anyway, and those that would cut vectors short. Also
// marks what is read at places that indices pick, since only memory can give that.
#include "normfuse/Dialect/NF/Transforms/AxisOrder.h"
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

using namespace mlir;

namespace nf {
namespace {

class Hoister {
public:
  Hoister(func::FuncOp function, SizeFacts &facts)
      : function_(function), facts_(facts), order_(function),
        ahead_(ranksAhead(function, /*crossesReductions=*/false)) {
    DenseSet<Type> sweptByRows;
    for (ReduceOp op : function.getOps<ReduceOp>()) {
      Type type = op.getInput().getType();
      if (op.getForm() == ReduceForm::Row)
        sweptByRows.insert(type);
      ReduceOp &down = sweptDown_[type];
      if (op.getForm() == ReduceForm::Down && (!down || rankOf(op) > rankOf(down)))
        down = op;
    }
    for (Type type : sweptByRows)
      sweptDown_.erase(type);
  }

  void run() {
    for (Operation *op :
         llvm::to_vector(llvm::make_pointer_range(function_.front().without_terminator()))) {
      Value result = op->getResult(0);
      if (rankOf(result) == ahead_.lookup(result) &&
          (op->hasTrait<trait::Elementwise>() || isa<BroadcastOp>(op)))
        for (OpOperand &operand : op->getOpOperands())
          if (rankOf(operand.get()) < rankOf(result))
            hoist(operand);
      auto reduction = dyn_cast<ReduceOp>(op);
      auto isPartial = [&](Value operand) { return fromPartials_.contains(operand); };
      if (reduction
              ? reduction.getForm() != ReduceForm::Row
              : !isa<DotOp, ScanOp, FusedChainOp>(op) && llvm::any_of(op->getOperands(), isPartial))
        fromPartials_.insert(result);
    }
  }

private:
  void hoist(OpOperand &operand) {
    Operation *user = operand.getOwner();
    Value small = operand.get();
    Shape shape = widened(small, user->getResult(0));
    if (!fromPartials_.contains(small) && ArrayRef(shape) == shapeOf(small))
      return;
    OpBuilder builder(user);
    operand.set(Expr(builder, small.getLoc(), small).broadcast(shape).apply<HoistOp>());
  }

  /// A statistic of each group of channels is repeated for each channel, so that the loop over a
  /// pixel's channels is one long run.
  Shape widened(Value small, Value large) {
    Shape shape(shapeOf(small));
    ArrayRef<Size> full = shapeOf(large);
    ReduceOp down =
        sweptDown_.lookup(typeOf(large).withElementType(typeOf(small).getElementType()));
    if (!down || shape.empty() || countAlong(shape, down.getAxes()) != 1)
      return shape;
    SmallVector<int64_t> axes = order_.of(down.getInput()), run;
    while (shape[axes.back()] == 1 && !llvm::is_contained(down.getAxes(), axes.back()))
      run.push_back(axes.pop_back_val());
    if (!run.empty() && shape[axes.back()] != 1 &&
        facts_.isAtMost(countAlong(full, run), kShortRun))
      for (int64_t axis : run)
        shape[axis] = full[axis];
    return shape;
  }

  func::FuncOp function_;
  SizeFacts &facts_;
  AxisOrder order_;
  DenseMap<Value, size_t> ahead_;
  /// By type of input: the reduction down the columns that keeps most axes, if no row is reduced.
  DenseMap<Type, ReduceOp> sweptDown_;
  DenseSet<Value> fromPartials_;
};

/// Whether `value` is a view of numbers in memory, at most converted once.
bool isStoredAlready(Value value) {
  auto isNumbers = [](Value numbers) {
    DType type = dtypeOf(typeOf(numbers).getElementType());
    return (isFloat(type) || isInteger(type)) && !shapeOf(numbers).empty();
  };
  bool isMerged = false, isConverted = false;
  while (Operation *op = value.getDefiningOp()) {
    auto reshape = dyn_cast<ReshapeOp>(op);
    isMerged |= reshape && !isLinear(reshape);
    if (isa<HoistOp>(op))
      break;
    if (isa<ConvertOp>(op) ? std::exchange(isConverted, true)
                           : !op->hasTrait<trait::View>() && !isa<StopGradientOp>(op))
      return isMerged && !isConverted;
    value = op->getOperand(0);
  }
  return isNumbers(value);
}

void hoistPicked(func::FuncOp function) {
  for (Operation &op : function.front()) {
    OpBuilder builder(&op);
    for (OpOperand &operand : op.getOpOperands())
      if (isPicked(operand) && !isStoredAlready(operand.get()))
        operand.set(HoistOp::create(builder, operand.get().getLoc(), operand.get()));
  }
}

struct HoistPass : PrimitivePass<HoistPass> {
  static constexpr StringLiteral kName = "nf-hoist";
  static constexpr StringLiteral kSummary = "Mark the small values that are computed ahead";

  explicit HoistPass(SizeFacts *facts) : PrimitivePass(facts) {}

  void rewrite(func::FuncOp function) {
    Hoister(function, facts()).run();
    hoistPicked(function);
    tidy(function);
  }
};

} // namespace

std::unique_ptr<Pass> createHoistPass(SizeFacts *facts) {
  return std::make_unique<HoistPass>(facts);
}

} // namespace nf
