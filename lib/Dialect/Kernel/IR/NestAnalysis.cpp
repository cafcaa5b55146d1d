#include "normfuse/Dialect/Kernel/IR/NestAnalysis.h"

using namespace mlir;

namespace nf::kernel {

static Level join(Level a, Level b) {
  return static_cast<Level>(static_cast<int>(a) | static_cast<int>(b));
}

static Level levelOfPosition(Operation *op, size_t rowAxes) {
  Level level = Level::Uniform;
  for (auto [axis, stride] : llvm::enumerate(stridesOf(op)))
    if (stride != 0)
      level = join(level, axis < rowAxes ? Level::Row : Level::Column);
  return level;
}

static bool movesFrom(Operation *op, size_t firstAxis) {
  ArrayRef<Size> strides = stridesOf(op);
  return llvm::any_of(strides.drop_front(std::min(firstAxis, strides.size())),
                      [](const Size &stride) { return stride != 0; });
}

NestAnalysis::NestAnalysis(NestOp nest) : nest_(nest), isMap_(!nest.getInOrder()) {
  DenseMap<Value, unsigned> sweepsBefore;
  SmallVector<Operation *> effects;
  auto phaseAt = [&](unsigned index) -> Phase & {
    phases_.resize(std::max<size_t>(phases_.size(), index + 1));
    return phases_[index];
  };

  size_t rowAxes = nest.getRows().size();
  for (Operation &op : *nest.getBody()) {
    Level position = isa<SumOp>(op) ? Level::Tile : levelOfPosition(&op, rowAxes);
    Level level = isa<StatisticOp>(op) ? Level::Row : position;
    bool movesWithinSegment = isa<SumOp>(op) || movesFrom(&op, rowAxes + nest.getSegmentAxes());
    bool isWithinSegment = movesWithinSegment;
    unsigned earliest = 0;
    for (Value operand : op.getOperands()) {
      level = join(level, levelOf(operand));
      isWithinSegment |= variesWithinSegment(operand);
      earliest = std::max(earliest, sweepsBefore.lookup(operand));
    }

    if (auto carry = dyn_cast<CarryOp>(op))
      level = carry.getShared() ? Level::Row : Level::Tile;
    if (isa<LastOp>(op))
      level = variesByColumn(level) ? Level::Column : Level::Uniform;

    auto accumulate = dyn_cast<AccumulateOp>(op);
    auto store = dyn_cast<StoreOp>(op);
    isMap_ &= !isa<ReduceOp, AccumulateOp, PartialOp>(op);
    if (accumulate)
      accumulations_.push_back(accumulate);
    if (auto partial = dyn_cast<PartialOp>(op))
      partials_.push_back(partial);

    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      Phase &phase = phaseAt(earliest++);
      (reduce.getPerSegment() ? phase.segmentReductions : phase.reductions).push_back(reduce);
      level = reduce.getPerSegment() ? Level::Tile : Level::Row;
      isWithinSegment = false;
    } else if ((accumulate && accumulate.getPerRow()) || (store && !variesByColumn(position))) {
      rowEffects_.push_back(&op);
    } else if (store && !movesWithinSegment) {
      segmentStores_.push_back(store);
    } else if (isa<StoreOp, AccumulateOp, PartialOp, FeedOp>(op)) {
      phaseAt(earliest);
      effects.push_back(&op);
    }
    for (Value result : op.getResults()) {
      levels_[result] = level;
      sweepsBefore[result] = earliest;
      if (isWithinSegment)
        withinSegment_.insert(result);
    }
  }
  if (!effects.empty())
    phases_.back().effects = std::move(effects);
}

SmallVector<Operation *> NestAnalysis::sweptOps(const Phase &phase) const {
  DenseSet<Value> needed;
  for (ReduceOp reduce : llvm::concat<const ReduceOp>(phase.reductions, phase.segmentReductions))
    needed.insert(reduce.getValue());
  for (Operation *effect : phase.effects)
    needed.insert(effect->getOperand(0));

  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(*nest().getBody())) {
    if (op.getNumResults() == 0 || !needed.contains(op.getResult(0)) ||
        !variesByColumn(levelOf(op.getResult(0))))
      continue;
    ops.push_back(&op);
    if (!isa<ReduceOp>(op))
      needed.insert_range(op.getOperands());
  }
  std::reverse(ops.begin(), ops.end());
  return ops;
}

Product::Product(ProductOp op) {
  auto nests = llvm::to_vector(op.getOps<NestOp>());
  lhs = nests[0];
  rhs = nests[1];
  epilogue = nests[2];
  batch = lhs.getRows().drop_back();
  depth = lhs.getColumns();
  m = lhs.getRows().back();
  n = rhs.getRows().back();
  lhsFeed = *lhs.getOps<FeedOp>().begin();
  llvm::append_range(rhsFeeds, rhs.getOps<FeedOp>());
}

} // namespace nf::kernel
