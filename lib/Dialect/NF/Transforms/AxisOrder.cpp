#include "normfuse/Dialect/NF/Transforms/AxisOrder.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"

using namespace mlir;

namespace nf {
namespace {

using Axes = SmallVector<int64_t>;

/// The long axes of `shape`. Those in `known` come in that order, and the rest keep their places.
Axes completed(ArrayRef<Size> shape, Axes known) {
  Axes axes = longAxes(shape);
  llvm::erase_if(known, [&](int64_t axis) { return shape[axis] == 1; });
  const int64_t *next = known.begin();
  for (int64_t &axis : axes)
    if (llvm::is_contained(known, axis))
      axis = *next++;
  return axes;
}

/// Gradients are laid out as the parameters are, so between equals a parameter decides.
size_t weightOf(size_t rank, bool isParameter) { return 2 * rank + (isParameter ? 1 : 0); }

} // namespace

AxisOrder::AxisOrder(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments()) {
    Port port = Port::ofArgument(function, argument.getArgNumber());
    Axes moving(port.order.begin(), port.order.end());
    llvm::erase_if(moving, [&](int64_t axis) {
      return port.strides[axis] == 0 || shapeOf(argument)[axis] == 1;
    });
    entries_[argument] = {completed(shapeOf(argument), moving),
                          weightOf(moving.size(), port.role == Port::Role::Parameter)};
  }
  for (Operation &op : function.front()) {
    if (isa<DotOp, FusedChainOp>(op)) {
      for (Value result : op.getResults())
        entries_[result] = {longAxes(shapeOf(result)),
                            weightOf(rankOf(result), /*isParameter=*/false)};
      continue;
    }
    if (op.getNumResults() != 1 || !isa<TensorType>(op.getResult(0).getType()))
      continue;
    Entry entry = derive(&op);
    entries_[op.getResult(0)] = std::move(entry);
  }
}

Axes AxisOrder::of(Value value) const {
  auto found = entries_.find(value);
  return found != entries_.end() ? found->second.axes : longAxes(shapeOf(value));
}

AxisOrder::Entry AxisOrder::derive(Operation *op) const {
  Entry leader;
  for (Value operand : op->getOperands())
    if (Entry entry = entries_.lookup(operand); entry.weight > leader.weight)
      leader = std::move(entry);

  ArrayRef<Size> shape = shapeOf(op->getResult(0));
  if (auto transpose = dyn_cast<TransposeOp>(op))
    for (int64_t &axis : leader.axes)
      axis = llvm::find(transpose.getAxes(), axis) - transpose.getAxes().begin();
  if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    std::vector<AxisGroup> groups = matchAxes(shapeOf(reshape.getInput()), shape);
    Axes before = std::exchange(leader.axes, {});
    for (int64_t axis : before)
      for (const AxisGroup &group : groups)
        if (!group.from.empty() && group.from.back() == axis)
          leader.axes.append(group.to);
    leader.weight += 2 * (std::max(leader.axes.size(), before.size()) - before.size());
  }
  Axes axes = completed(shape, leader.axes);
  size_t most = weightOf(axes.size(), /*isParameter=*/true);
  return {std::move(axes), std::min(leader.weight, most)};
}

} // namespace nf
