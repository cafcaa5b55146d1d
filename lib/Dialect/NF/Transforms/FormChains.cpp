// Moves the products that nf-chain-products has marked into nf.fused_chain ops, with the maps
// between them and those that follow. What cannot join is left to the passes for plain products.
#include "Operands.h"

#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "llvm/ADT/MapVector.h"

#include <cmath>

using namespace mlir;

namespace nf {
namespace {

constexpr int64_t kMaxWidth = 1024;
constexpr size_t kMaxScores = 2, kMaxOutputs = 3;

using Loops = SmallVector<int64_t>;

OpOperand &tileOf(DotOp dot) { return dot->getOpOperand(dot.getTile() == Tile::Lhs ? 0 : 1); }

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

/// The ops from `operand` back to the scores.
SetVector<Operation *> tileOpsBehind(Value operand, const DenseSet<Value> &tiles) {
  SetVector<Operation *> ops;
  for (SmallVector<Value> work{operand}; !work.empty();) {
    Value value = work.pop_back_val();
    if (tiles.contains(value) && ops.insert(value.getDefiningOp()))
      llvm::append_range(work, value.getDefiningOp()->getOperands());
  }
  return ops;
}

/// The products that one softmax feeds, in one direction.
struct Candidate {
  SmallVector<DotOp> outputs;
  SetVector<Operation *> tileOps;
};

class ChainFormer {
public:
  ChainFormer(func::FuncOp function, WeightOp weight, const Candidate &candidate)
      : function_(function), weight_(weight), outputs_(candidate.outputs),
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

bool fitsOneKernel(const Candidate &candidate) {
  auto scores = llvm::filter_to_vector(candidate.tileOps, llvm::IsaPred<DotOp>);
  auto hasKnownWidth = [](Operation *dot) {
    int64_t width = cast<DotOp>(dot).getDomain().back().constant().value_or(0);
    return width >= 1 && width <= kMaxWidth;
  };
  return scores.size() <= kMaxScores && candidate.outputs.size() <= kMaxOutputs &&
         llvm::all_of(scores, hasKnownWidth) && llvm::all_of(candidate.outputs, hasKnownWidth) &&
         shapeOf(scores.front()->getResult(0)).end()[-2] != 1;
}

struct FormChainsPass : PrimitivePass<FormChainsPass> {
  static constexpr StringLiteral kName = "nf-form-chains";
  static constexpr StringLiteral kSummary = "Gather chained products into regions";

  FormChainsPass() : PrimitivePass(nullptr) {}

  void rewrite(func::FuncOp function) {
    if (llvm::none_of(function.getOps<DotOp>(), isChained))
      return;
    roundOperandsBeforeViews(function);
    tidy(function);
    DenseSet<Value> tiles = tileValues(function), backward = backwardValues(function);
    llvm::MapVector<std::pair<Operation *, unsigned>, Candidate> candidates;
    for (DotOp dot : function.getOps<DotOp>()) {
      if (!dot.getTile() || dot.getTile() == Tile::Result)
        continue;
      SetVector<Operation *> ops = tileOpsBehind(tileOf(dot).get(), tiles);
      if (llvm::count_if(ops, llvm::IsaPred<WeightOp>) != 1)
        continue;
      Candidate &candidate =
          candidates[{*llvm::find_if(ops, llvm::IsaPred<WeightOp>), backward.contains(dot)}];
      candidate.outputs.push_back(dot);
      candidate.tileOps.insert_range(ops);
    }
    for (auto &[key, candidate] : candidates)
      if (fitsOneKernel(candidate))
        ChainFormer(function, cast<WeightOp>(key.first), candidate).run();

    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front())))
      if (isOpTriviallyDead(&op))
        op.erase();
    for (DotOp dot : function.getOps<DotOp>()) {
      if (dot.getTile() == Tile::Result && shapeOf(dot).end()[-2] != 1)
        emitRemark(dot.getLoc(), "these scores are stored, because a head is wider than ")
            << kMaxWidth << " or a gradient is wanted for something that they are combined with";
      dot.removeTileAttr();
    }
  }
};

} // namespace

void fixSizesOfChains(Operation *function, SizeFacts &facts) {
  for (DotOp dot :
       llvm::make_filter_range(cast<func::FuncOp>(function).getOps<DotOp>(), isChained)) {
    Shape loops = dot.getDomain();
    facts.valueOf(loops.back());
    if (const Size &queries = loops.end()[-3]; queries.asSymbol() && facts.areEqual(queries, 1))
      facts.valueOf(queries);
  }
}

std::unique_ptr<Pass> createFormChainsPass() { return std::make_unique<FormChainsPass>(); }

} // namespace nf
