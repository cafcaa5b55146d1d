#include "Work.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace nf::cpu {
namespace {

constexpr int64_t kLeastCostToKeep = 8;
constexpr size_t kMostKeptValues = 8;

int64_t costOf(Operation *op) {
  return llvm::TypeSwitch<Operation *, int64_t>(op)
      .Case<kernel::LoadOp, kernel::StoreOp>([](auto access) {
        const Size &stride = access.getStrides().back();
        return stride == 0 || stride == 1 ? 1 : 16;
      })
      .Case<arith::DivFOp, math::SqrtOp, arith::TruncFOp>([](auto) { return 8; })
      .Case<math::ExpOp, math::LogOp, math::RsqrtOp, kernel::TotalOp>([](auto) { return 24; })
      .Case<math::TanhOp, math::ErfOp, kernel::CollectOp>([](auto) { return 32; })
      .Case<math::SinOp, math::CosOp, math::PowFOp>([](auto) { return 64; })
      .Case([](kernel::AccumulateOp sum) { return 3 * kernel::numbersPerPartial(sum.getKind()); })
      .Default(int64_t{1});
}

SmallVector<Value> rootsOf(const SweepWork &work) {
  SmallVector<Value> roots;
  for (Operation *consumer : llvm::concat<Operation *const>(work.reductions, work.writes))
    llvm::append_range(roots, termsOf(consumer));
  return roots;
}

SmallVector<Operation *> opsLeadingTo(const Nest &nest, ArrayRef<Value> roots, int phase,
                                      const KeptValues &kept) {
  DenseSet<Value> needed(roots.begin(), roots.end());
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(*nest.nest().getBody())) {
    if (op.getNumResults() == 0 || !needed.contains(op.getResult(0)) ||
        !nest.variesAlongRun(op.getResult(0)))
      continue;
    ops.push_back(&op);
    if (!isReloaded(op.getResult(0), phase, kept))
      needed.insert_range(op.getOperands());
  }
  std::reverse(ops.begin(), ops.end());
  return ops;
}

int64_t costOf(ArrayRef<Operation *> ops, int phase, const KeptValues &kept) {
  int64_t cost = 0;
  for (Operation *op : ops)
    cost += isReloaded(op->getResult(0), phase, kept) ? 1 : costOf(op);
  return cost;
}

bool isWorthALoad(const Nest &nest, Value value, int phase, const KeptValues &kept) {
  return kept.size() < kMostKeptValues && value.getType().isFloat() &&
         costOf(opsLeadingTo(nest, value, phase, kept), phase, kept) >= kLeastCostToKeep;
}

} // namespace

Nest::Nest(kernel::NestOp op, Runs runs)
    : NestAnalysis(op),
      runAxis_(rowAxes().size() + (runs == Runs::AlongColumns ? columnAxes().size() : 0) - 1) {
  for (Operation &inner : *op.getBody()) {
    if (inner.getNumResults() == 0 || (isa<kernel::ReduceOp>(inner) && runs == Runs::AlongColumns))
      continue;
    ArrayRef<Size> strides = kernel::stridesOf(&inner);
    auto carry = dyn_cast<kernel::CarryOp>(inner);
    if (isa<kernel::ReduceOp, kernel::SumOp, kernel::WeightOp>(inner) ||
        (carry && !carry.getShared()) || (!strides.empty() && strides[runAxis_] != 0) ||
        llvm::any_of(inner.getOperands(), [&](Value operand) { return variesAlongRun(operand); }))
      alongRun_.insert(inner.getResult(0));
  }
}

int64_t costOf(const Nest &nest) {
  int64_t cost = 0;
  for (Operation &op : *nest.nest().getBody())
    if (op.getNumResults() == 1 && nest.variesAlongRun(op.getResult(0)))
      cost += isa<kernel::LoadOp>(op) ? 1 : costOf(&op);
  return cost;
}

ReduceKind kindOf(Operation *op) { return op->getAttrOfType<ReduceKindAttr>("kind").getValue(); }

SmallVector<Value, 2> termsOf(Operation *consumer) {
  Value value = consumer->getOperand(0);
  auto product = value.getDefiningOp<arith::MulFOp>();
  if (product && !isa<kernel::StoreOp>(consumer) && kindOf(consumer) == ReduceKind::Sum)
    return {product.getLhs(), product.getRhs()};
  return {value};
}

bool isReloaded(Value value, int phase, const KeptValues &kept) {
  auto found = kept.find(value);
  return found != kept.end() && found->second <= phase;
}

SweepWork workOf(const Nest &nest, int phase, const KeptValues &kept) {
  SweepWork work;
  SmallVector<Value> roots;
  if (phase == kPrelude) {
    for (auto [value, firstReader] : kept)
      if (firstReader == 0 && !variesByRow(nest.levelOf(value)))
        roots.push_back(value);
  } else {
    const kernel::Phase &given = nest.phases()[phase];
    llvm::append_range(work.reductions, given.reductions);
    llvm::append_range(work.reductions, given.segmentReductions);
    for (Operation *effect : given.effects)
      (isa<kernel::PartialOp>(effect) ? work.reductions : work.writes).push_back(effect);
    roots = rootsOf(work);
  }
  work.ops = opsLeadingTo(nest, roots, phase, kept);
  work.cost = costOf(work.ops, phase, kept) + std::ssize(work.reductions);
  for (Operation *write : work.writes)
    work.cost += costOf(write);
  return work;
}

KeptValues worthHoisting(const Nest &nest) {
  KeptValues hoisted;
  if (nest.rowCount() == 1)
    return hoisted;
  auto hoist = [&](Value value) {
    if (nest.levelOf(value) == kernel::Level::Column && isWorthALoad(nest, value, 0, hoisted))
      hoisted.insert({value, 0});
  };
  for (int phase = 0; phase < std::ssize(nest.phases()); ++phase) {
    SweepWork work = workOf(nest, phase, hoisted);
    llvm::for_each(rootsOf(work), hoist);
    for (Operation *op : work.ops)
      if (variesByRow(nest.levelOf(op->getResult(0))))
        llvm::for_each(op->getOperands(), hoist);
  }
  return hoisted;
}

KeptValues worthKeeping(const Nest &nest, KeptValues kept) {
  DenseMap<Value, int> firstPhase;
  for (int phase = 0; phase < std::ssize(nest.phases()); ++phase) {
    // The candidates are where this phase's new work meets what earlier phases computed.
    SweepWork work = workOf(nest, phase, kept);
    DenseSet<Value> candidates;
    candidates.insert_range(rootsOf(work));
    for (Operation *op : work.ops)
      if (firstPhase.try_emplace(op->getResult(0), phase).second)
        candidates.insert_range(op->getOperands());

    for (Operation *op : work.ops) {
      Value value = op->getResult(0);
      if (candidates.contains(value) && firstPhase[value] < phase &&
          isWorthALoad(nest, value, phase, kept))
        kept.insert({value, firstPhase[value] + 1});
    }
  }
  return kept;
}

std::optional<Window> windowOf(Operation *op) {
  auto compare = dyn_cast<arith::CmpIOp>(op);
  if (!compare || compare.getPredicate() != arith::CmpIPredicate::ult)
    return std::nullopt;
  auto index = compare.getLhs().getDefiningOp<kernel::IndexOp>();
  std::optional<int64_t> length = getConstantIntValue(compare.getRhs());
  if (!index || !length || *length < 0 || !index.getOffset().constant() ||
      index.getStrides().back() != 1 ||
      llvm::any_of(index.getStrides().drop_back(), [](const Size &stride) { return stride != 0; }))
    return std::nullopt;
  int64_t begin = -*index.getOffset().constant();
  return Window{begin, begin + *length};
}

} // namespace nf::cpu
