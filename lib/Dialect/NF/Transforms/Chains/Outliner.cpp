#include "Outliner.h"

#include "../Operands.h"

#include "normfuse/Dialect/NF/Transforms/Indexing.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "llvm/ADT/MapVector.h"

#include <cmath>

using namespace mlir;

namespace nf::chains {
namespace {

using Loops = SmallVector<int64_t>;

bool isLinearView(Operation *op) {
  auto reshape = dyn_cast<ReshapeOp>(op);
  return op->hasTrait<trait::View>() && (!reshape || isLinear(reshape));
}

/// Whether a chain can compute it wherever it needs an element.
bool isInlined(Operation *op) {
  return (op->hasTrait<trait::Elementwise>() && !isa<HoistOp>(op)) || isLinearView(op) ||
         isa<ConstantOp, SizeOp, IntegerOp, TriangleOp, RandomMaskOp>(op);
}

bool isReturned(OpOperand &use) {
  Operation *user = use.getOwner();
  return isa<func::ReturnOp>(user) ||
         (isa<ReshapeOp>(user) && user->hasOneUse() && isa<func::ReturnOp>(*user->user_begin()));
}

/// The triangle outside which the weights are 0.
TriangleOp triangleOf(WeightOp weight) {
  auto select = weight.getLhs().getDefiningOp<SelectOp>();
  if (!select || constantOf(select.getRhs()) != -INFINITY)
    return nullptr;
  return behindWholeViews(select.getCondition()).getDefiningOp<TriangleOp>();
}

class Outliner {
public:
  Outliner(func::FuncOp function, const Candidate &candidate)
      : function_(function), weight_(candidate.weight), outputs_(candidate.outputs),
        tileOps_(candidate.tileOps) {}

  void run() {
    for (DotOp output : outputs_)
      own(output->getResult(0), output);
    for (Operation *user :
         llvm::concat<Operation *const>(usersOf(weight_.getLhs()), usersOf(weight_)))
      if (isStatistic(user))
        own(user->getResult(0), nullptr);
    for (Operation *op : tileOps_)
      include(op);
    for (Value value : llvm::to_vector(llvm::make_first_range(owned_)))
      include(value);
    for (DotOp output : outputs_)
      extend(output);
    outline();
  }

private:
  /// A value that the chain's epilogues have.
  struct Owned {
    Operation *output; ///< Null for what comes from the statistics alone.
    Loops loops;
  };

  static SmallVector<Operation *> usersOf(Value value) { return llvm::to_vector(value.getUsers()); }

  /// Only a softmax that is taken here has them; a gradient reads them from the tape.
  bool isStatistic(Operation *op) {
    auto reduction = dyn_cast<ReduceOp>(op);
    if (!reduction || reduction.getAxes() != ArrayRef<int64_t>(std::ssize(shapeOf(weight_)) - 2))
      return false;
    bool isOnline = llvm::any_of(valuesBehind(weight_.getRhs()), [&](Value value) {
      auto largest = value.getDefiningOp<ReduceOp>();
      return largest && largest.getInput() == weight_.getLhs();
    });
    return isOnline &&
           reduction.getKind() ==
               (reduction.getInput() == weight_.getResult() ? ReduceKind::Sum : ReduceKind::Max);
  }

  void own(Value value, Operation *output) {
    owned_[value] = {output, llvm::to_vector(llvm::seq(std::ssize(shapeOf(value))))};
  }

  /// Takes `op` in, and what it needs as far back as memory.
  void include(Operation *op) {
    if (!inside_.insert(op))
      return;
    for (OpOperand &operand : op->getOpOperands()) {
      if (isa<DotOp>(op) && !tileOps_.contains(operand.get().getDefiningOp()))
        includeViews(operand.get());
      else
        include(operand.get());
    }
    if (auto isOwned = [&](Value operand) { return owned_.contains(operand); };
        !tileOps_.contains(op) && !owned_.contains(op->getResult(0)) &&
        llvm::any_of(op->getOperands(), isOwned))
      own(op->getResult(0), nullptr);
  }

  void include(Value value) {
    Operation *op = value.getDefiningOp();
    if (op && (isInlined(op) || tileOps_.contains(op) || owned_.contains(value)))
      include(op);
  }

  /// A matrix comes from memory, even if the middle computes the same value.
  void includeViews(Value value) {
    for (Operation *op; (op = value.getDefiningOp()) && isLinearView(op); value = op->getOperand(0))
      matrixViews_.insert(op);
  }

  /// Whether an epilogue can compute it from the arguments and the statistics.
  bool isAtHand(Value value) {
    if (auto known = owned_.find(value); known != owned_.end())
      return !known->second.output;
    Operation *op = value.getDefiningOp();
    if (!op)
      return true;
    auto [entry, isNew] = atHand_.try_emplace(op, false);
    if (!isNew)
      return entry->second;
    // A statistic moves along the loops of the products, so it takes no view.
    auto serves = [&](Value operand) {
      return isAtHand(operand) && (!op->hasTrait<trait::View>() || !dependsOnOwned(operand));
    };
    bool result = isInlined(op) && llvm::all_of(op->getOperands(), serves);
    return atHand_[op] = result;
  }

  bool dependsOnOwned(Value value) const {
    return llvm::any_of(valuesBehind(value), [&](Value behind) { return owned_.contains(behind); });
  }

  /// The loops of the user's result, if it can join the epilogue that has the used value.
  std::optional<Loops> loopsAfter(OpOperand &use) {
    Operation *user = use.getOwner();
    if (!isInlined(user) || isReturned(use))
      return std::nullopt;
    Loops loops = owned_.find(use.get())->second.loops;
    ArrayRef<Size> from = shapeOf(use.get()), to = shapeOf(user->getResult(0));
    if (user->hasTrait<trait::Elementwise>()) {
      auto serves = [&](Value operand) {
        return operand == use.get() ||
               (isAtHand(operand) && (llvm::is_sorted(loops) || !dependsOnOwned(operand)));
      };
      return from == to && llvm::all_of(user->getOperands(), serves) ? std::optional(loops)
                                                                     : std::nullopt;
    }
    Loops after(to.size(), kNoLoop), before = longAxes(from), now = longAxes(to);
    if (auto transpose = dyn_cast<TransposeOp>(user)) {
      for (auto [axis, source] : llvm::enumerate(transpose.getAxes()))
        after[axis] = loops[source];
      // Stores run along the width.
      return now.empty() || after[now.back()] == loops[before.back()] ? std::optional(after)
                                                                      : std::nullopt;
    }
    if (!isa<ReshapeOp>(user) || before.size() != now.size())
      return std::nullopt;
    for (auto [source, axis] : llvm::zip_equal(before, now)) {
      if (from[source] != to[axis])
        return std::nullopt;
      after[axis] = loops[source];
    }
    return after;
  }

  bool absorb(OpOperand &use) {
    std::optional<Loops> loops = loopsAfter(use);
    if (!loops)
      return false;
    Operation *output = owned_.find(use.get())->second.output;
    owned_[use.getOwner()->getResult(0)] = {output, *loops};
    include(use.getOwner());
    return true;
  }

  /// Whether maps with one use each lead from `use` to a result of the function.
  static bool leadsToResult(OpOperand &use) {
    Operation *user = use.getOwner();
    return isReturned(use) ||
           (isInlined(user) && user->hasOneUse() && leadsToResult(*user->use_begin()));
  }

  /// Follows a value while it has one use, and then each use that ends in a result. A value that
  /// is stored on the way serves its other uses too.
  void extend(Value value) {
    bool isStored = llvm::any_of(value.getUses(), isReturned);
    for (OpOperand *use : llvm::to_vector(llvm::make_pointer_range(value.getUses())))
      if ((value.hasOneUse() || leadsToResult(*use) || (!isStored && allLeadOn(value))) &&
          !inside_.contains(use->getOwner()) && absorb(*use))
        extend(use->getOwner()->getResult(0));
  }

  /// Whether all uses but one end in results.
  static bool allLeadOn(Value value) {
    return llvm::count_if(value.getUses(), std::not_fn(leadsToResult)) <= 1;
  }

  /// The uses that each result of the chain takes over. Each result of the function has its own.
  SmallVector<std::pair<Value, SmallVector<OpOperand *>>> findResults() const {
    SmallVector<std::pair<Value, SmallVector<OpOperand *>>> results;
    for (Value value : llvm::make_first_range(owned_)) {
      SmallVector<OpOperand *> others;
      size_t first = results.size();
      for (OpOperand &use : value.getUses()) {
        if (isReturned(use))
          results.push_back({value, {&use}});
        else if (!inside_.contains(use.getOwner()))
          others.push_back(&use);
      }
      if (first == results.size() && !others.empty())
        results.push_back({value, {}});
      if (!others.empty())
        results[first].second.append(others);
    }
    return results;
  }

  void outline() {
    auto results = findResults();
    TriangleOp triangle = triangleOf(weight_);
    Region region;
    Block *body = &region.emplaceBlock();
    OpBuilder builder(function_.getContext());
    builder.setInsertionPointToEnd(body);
    llvm::MapVector<Value, Value> inputs;
    auto input = [&](Value value) {
      Value &argument = inputs[value];
      return argument ? argument : argument = body->addArgument(value.getType(), value.getLoc());
    };
    auto matrix = [&](auto &self, Value value) -> Value {
      Operation *view = value.getDefiningOp();
      if (!matrixViews_.contains(view))
        return input(value);
      Value source = self(self, view->getOperand(0));
      Operation *copy = builder.clone(*view);
      copy->setOperand(0, source);
      return copy->getResult(0);
    };

    SmallVector<Operation *> ops = llvm::to_vector(inside_);
    llvm::sort(ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    DenseMap<Value, Value> copies;
    for (Operation *op : ops) {
      SmallVector<Value> operands;
      for (Value operand : op->getOperands()) {
        bool isMatrix = isa<DotOp>(op) && !tileOps_.contains(operand.getDefiningOp());
        operands.push_back(isMatrix                   ? matrix(matrix, operand)
                           : copies.contains(operand) ? copies[operand]
                                                      : input(operand));
      }
      if (triangle && isa<SelectOp>(op) && tileOps_.contains(op) &&
          behindWholeViews(op->getOperand(0)) == triangle) {
        copies[op->getResult(0)] = operands[1];
        continue;
      }
      Operation *copy = builder.clone(*op);
      copy->setOperands(operands);
      copies[op->getResult(0)] = copy->getResult(0);
    }

    SmallVector<Value> yielded;
    for (Value value : llvm::make_first_range(results)) {
      Operation *placed = HoistOp::create(builder, value.getLoc(), copies[value]);
      placed->setAttr(kLoopsAttribute, builder.getDenseI64ArrayAttr(owned_[value].loops));
      yielded.push_back(placed->getResult(0));
    }
    Location location = unnamed(outputs_.front().getLoc());
    YieldOp::create(builder, location, yielded);

    builder.setInsertionPoint(function_.front().getTerminator());
    auto chain =
        FusedChainOp::create(builder, location, TypeRange(yielded),
                             llvm::to_vector(llvm::make_first_range(inputs)), diagonalOf(triangle));
    chain.getRegion().takeBody(region);
    for (auto [result, taken] : llvm::zip_equal(chain.getResults(), results))
      for (OpOperand *use : taken.second)
        use->set(result);
    sortTopologically(&function_.front());
  }

  /// None where the triangle hides nothing, as from one query.
  static SizeAttr diagonalOf(TriangleOp triangle) {
    if (!triangle || (triangle.getDiagonal() + 1 - shapeOf(triangle)[1]).isNonNegative())
      return nullptr;
    return triangle.getDiagonalAttr();
  }

  func::FuncOp function_;
  WeightOp weight_;
  SmallVector<DotOp> outputs_;
  SetVector<Operation *> tileOps_, inside_;
  DenseSet<Operation *> matrixViews_;
  llvm::MapVector<Value, Owned> owned_;
  DenseMap<Operation *, bool> atHand_;
};

} // namespace

void outline(func::FuncOp function, const Candidate &candidate) {
  Outliner(function, candidate).run();
}

} // namespace nf::chains
