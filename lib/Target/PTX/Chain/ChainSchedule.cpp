// What follows from a chain's schedule.
#include "ChainSchedule.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace nf::ptx {

int StagedMatrix::elementBytes() const {
  return bytesOf(kernel::elementTypeOf(kernel::MatrixOp(op).getBuffer()));
}

int StagedMatrix::lineBytes() const { return llvm::alignTo<kLineBytes>(columns * elementBytes()); }

SharedLayout::SharedLayout(const Role &role, Unit unit, int sumBytes) {
  auto take = [&](int count) { return std::exchange(bytes, bytes + count); };
  for (const Role::Score &score : role.scores) {
    // The scores take their chunks one after the other, through the same memory.
    if (role.takesChunks)
      bytes = 0;
    held.push_back(take(role.heldLines() * score.held.lineBytes()));
    if (role.takesChunks)
      streamed.push_back(take(role.step() * score.streamed.lineBytes()));
  }
  for (const StagedMatrix &matrix : role.ring)
    ring.push_back(take(role.stages * role.step() * matrix.lineBytes()));
  for (const StagedLoad &load : role.middle.staged) {
    int elements = role.stages * role.step() * (load.isTile ? role.heldLines() : 1);
    staged.push_back(take(llvm::alignTo<kLineBytes>(elements * bytesOf(load.type()))));
  }
  feeds = take(unit == Unit::FMA ? role.heldLines() * role.step() * sumBytes : 0);

  int columnBytes = role.streamWarps * role.heldLines() * sumBytes;
  for (const Role::Output &output : role.outputs)
    statistics = std::max(
        statistics, columnBytes * static_cast<int>(llvm::PowerOf2Ceil(role.columnsOf(output))));
  bytes = std::max(bytes, statistics + 2 * columnBytes);
  signals = take(unit == Unit::WGMMA ? 2 * role.stages * kSignalBytes : 0);
}

std::string ChainSchedule::str() const {
  const char *units[] = {"fma", "mma.sync", "wgmma"};
  std::string text = units[static_cast<int>(unit)];
  for (const Role &role : roles) {
    text += llvm::formatv("; {0} {1} by steps of {2}, {3}x{4} warps, {5} stages", role.heldLines(),
                          role.isDown ? "columns" : "rows", role.step(), role.heldWarps,
                          role.streamWarps, role.stages);
    if (role.takesChunks)
      text += ", scores in chunks";
    if (role.cuts > 1)
      text += llvm::formatv(", width cut in {0}", role.cuts);
  }
  return text + (splits ? ", split columns" : "");
}

SmallVector<size_t> tensorMapAxesOf(kernel::MatrixOp matrix) {
  ArrayRef<Size> strides = matrix.getStrides();
  SmallVector<size_t> axes{strides.size() - (matrix.getAlongColumns() ? 1 : 2)};
  for (size_t axis = strides.size() - 2; axis-- > 0;)
    if (strides[axis] != 0)
      axes.push_back(axis);
  return axes;
}

Exponent::Exponent(kernel::WeightOp weight) : value(weight.getValue()) {
  auto product = value.getDefiningOp<arith::MulFOp>();
  for (int side = 0; product && side < 2; ++side) {
    APFloat factor(0.0);
    // A factor above 1 could overflow where the value does not.
    if (matchPattern(product->getOperand(side), m_ConstantFloat(&factor)) && factor.isNormal() &&
        !factor.isNegative() && factor.convertToDouble() <= 1) {
      value = product->getOperand(1 - side);
      scale = factor.convertToDouble();
    }
  }
}

static bool movesAlong(Operation *op, const kernel::Chain &chain, bool isAlongColumns) {
  ArrayRef<Size> strides = kernel::stridesOf(op);
  if (strides.empty())
    return false;
  return llvm::any_of(isAlongColumns ? strides.take_back()
                                     : strides.drop_front(chain.batch.size()).drop_back(),
                      [](const Size &stride) { return stride != 0; });
}

bool movesAlongHeld(Operation *op, const kernel::Chain &chain, bool isDown) {
  return movesAlong(op, chain, /*isAlongColumns=*/isDown);
}

static void collectOps(Value value, Block *body, DenseSet<Operation *> &ops) {
  SmallVector<Value> pending{value};
  while (!pending.empty())
    if (Operation *op = pending.pop_back_val().getDefiningOp();
        op && op->getBlock() == body && ops.insert(op).second)
      llvm::append_range(pending, op->getOperands());
}

MiddlePlan planMiddle(const kernel::Chain &chain, const Role &role,
                      function_ref<bool(kernel::LoadOp)> canBeTile) {
  Block *body = kernel::NestOp(chain.middle).getBody();
  DenseSet<Operation *> needed, weighed, varying;
  for (const Role::Output &output : role.outputs)
    collectOps(chain.outputs[output.index].feed->getOperand(0), body, needed);
  if (chain.weight) {
    collectOps(chain.weight->getResult(0), body, needed);
    collectOps(chain.weight->getOperand(0), body, weighed);
  }

  MiddlePlan plan;
  for (Operation &op : *body) {
    if (!needed.contains(&op))
      continue;
    if (!isa<kernel::SumOp, kernel::WeightOp>(op) && !movesAlong(&op, chain, !role.isDown) &&
        llvm::none_of(op.getOperands(),
                      [&](Value used) { return varying.contains(used.getDefiningOp()); })) {
      plan.steady.push_back(&op);
      continue;
    }
    varying.insert(&op);
    if (auto load = dyn_cast<kernel::LoadOp>(op); load && !load.getMask()) {
      bool isTile = movesAlongHeld(load, chain, role.isDown);
      // `cp.async` moves at least four bytes.
      if (isTile ? canBeTile(load) : bytesOf(load.getType()) >= 4)
        plan.staged.push_back({load, isTile});
      else
        plan.early.push_back(load);
    } else {
      (weighed.contains(&op) ? plan.beforeWeight : plan.rest).push_back(&op);
    }
  }
  return plan;
}

} // namespace nf::ptx
