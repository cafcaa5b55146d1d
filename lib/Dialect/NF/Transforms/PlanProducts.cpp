// Decides which operands of products are stored first, and which are computed in a prologue. A
// prologue saves a launch, a write and a read, but it runs again for each tile that needs it.
#include "Operands.h"

#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace nf {
namespace {

// In simple operations.
constexpr int64_t kFunctionCost = 10, kReadCost = 2, kSweepCost = 2;

Size depthOf(DotOp dot) { return countAlong(shapeOf(dot.getLhs()), dot.getAxes()); }

/// An outer product, or a dot product of vectors, uses nothing twice: it is no work for tiles.
void lowerIfDegenerate(RewriterBase &rewriter, DotOp dot) {
  if (depthOf(dot) != 1 && shapeOf(dot.getLhs()) != shapeOf(dot.getRhs()))
    return;
  rewriter.setInsertionPoint(dot);
  Type element = dot.getType().getElementType();
  Expr lhs = Expr(rewriter, unnamed(dot.getLoc()), dot.getLhs()).convert(element);
  replaceKeepingName(rewriter, dot,
                     (lhs * lhs.with(dot.getRhs()).convert(element)).sum(dot.getAxes()));
}

Value hoist(Value value, function_ref<bool(Operation *)> isRedirected) {
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  Operation *hoisted = HoistOp::create(builder, value.getLoc(), value);
  value.replaceUsesWithIf(hoisted->getResult(0), [&](OpOperand &use) {
    return use.getOwner() != hoisted && isRedirected(use.getOwner());
  });
  return hoisted->getResult(0);
}

bool isInMemory(Value value) {
  Operation *op = value.getDefiningOp();
  auto reshape = dyn_cast_if_present<ReshapeOp>(op);
  return !op || isa<HoistOp, DotOp, FusedChainOp, ScatterOp, ScanOp>(op) ||
         (reshape && !isLinear(reshape));
}

/// What an operand is computed from, back to memory.
struct Prologue {
  SetVector<Operation *> ops;
  /// The reductions of values as large as the operand.
  SmallVector<ReduceOp> sweeps;
  int64_t cost = 0, largeReads = 0;

  explicit Prologue(Value operand) {
    size_t rank = rankOf(operand);
    SetVector<Value> values;
    values.insert(operand);
    for (size_t i = 0; i < values.size(); ++i) {
      Value value = values[i];
      Operation *op = value.getDefiningOp();
      auto reduction = dyn_cast_if_present<ReduceOp>(op);
      if (isInMemory(value) || (reduction && rankOf(reduction.getInput()) != rank)) {
        if (rankOf(value) >= rank && !typeOf(value).isMask())
          cost += largeReads++ > 0 ? kReadCost : 0;
        else
          cost += rankOf(value) > 0 && !typeOf(value).isMask() ? 1 : 0;
        continue;
      }
      ops.insert(op);
      values.insert_range(op->getOperands());
      if (reduction)
        sweeps.push_back(reduction);
      cost += reduction ? kSweepCost : rankOf(value) == rank ? costOf(op) : 0;
    }
  }

  static int64_t costOf(Operation *op) {
    if (op->hasTrait<trait::View>() || isa<ConvertOp, StopGradientOp, ConstantOp, SizeOp>(op))
      return 0;
    bool isFunction = isa<ExpOp, WeightOp, LogOp, TanhOp, SigmoidOp, ErfOp, SinOp, CosOp, PowOp,
                          SqrtOp, RsqrtOp, DivOp, RandomMaskOp>(op);
    return isFunction ? kFunctionCost : 1;
  }
};

class Planner {
public:
  Planner(func::FuncOp function, SizeFacts &facts, PrologueCosts costs)
      : function_(function), facts_(facts), costs_(costs),
        afterProducts_(valuesAfterProducts(function)), backward_(backwardValues(function)),
        ahead_(ranksAhead(function, /*crossesReductions=*/false)) {}

  void run() {
    storeInputsOfChains();
    llvm::MapVector<Value, Uses> operands;
    for (DotOp dot : function_.getOps<DotOp>())
      for (OpOperand &operand : dot->getOpOperands())
        operands[behindWholeViews(operand.get())].push_back(&operand);

    // What an epilogue stores anyway is read from there.
    SetVector<Value> returned;
    for (Value result : resultsOf(function_))
      returned.insert(behindWholeViews(result));
    for (Value value : returned)
      if (afterProducts_.contains(value) && !isInMemory(value) && !value.hasOneUse() &&
          !typeOf(value).isMask() && !operands.contains(value))
        hoist(value, [](Operation *) { return true; });

    storeSumsBeforeNorms(operands);
    for (auto &[value, uses] : operands)
      if (!isInMemory(value))
        plan(value, uses, returned.contains(value));
  }

private:
  using Uses = SmallVector<OpOperand *, 2>;

  /// A chain reads each of them many times.
  void storeInputsOfChains() {
    for (FusedChainOp chain : function_.getOps<FusedChainOp>())
      for (OpOperand &input : chain->getOpOperands())
        if (!isInMemory(input.get()))
          hoist(input.get(), [](Operation *) { return true; });
  }

  /// A residual stream is stored by each epilogue that adds to it, or every later norm would add up
  /// all its terms again.
  void storeSumsBeforeNorms(const llvm::MapVector<Value, Uses> &operands) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(function_.front()))) {
      Value value = op->getNumResults() == 1 ? op->getResult(0) : nullptr;
      auto waitsForRow = [&](Operation *user) {
        return user->hasTrait<trait::Elementwise>() && !isa<HoistOp>(user) &&
               !afterProducts_.contains(user->getResult(0));
      };
      if (afterProducts_.contains(value) && !backward_.contains(value) && !isInMemory(value) &&
          !typeOf(value).isMask() && !operands.contains(value) &&
          llvm::any_of(op->getUsers(), waitsForRow) && Prologue(value).largeReads > 1)
        afterProducts_.insert(hoist(value, [](Operation *) { return true; }));
    }
  }

  void plan(Value operand, Uses uses, bool isReturned) {
    Prologue prologue(operand);
    if (uses.size() == 2 &&
        canShareKernel(cast<DotOp>(uses[0]->getOwner()), cast<DotOp>(uses[1]->getOwner())))
      uses.pop_back();
    bool hasSweeps = !prologue.sweeps.empty();
    if (isReturned ? prologue.cost > 0 || afterProducts_.contains(operand)
                   : !hasSweeps && afterProducts_.contains(operand))
      return store(operand, hasSweeps);

    StringRef reason;
    if (hasSweeps && (uses.size() > 1 || !areSweepsItsOwn(operand, prologue)))
      reason = "its statistics serve other kernels too";
    else if (llvm::any_of(prologue.sweeps,
                          [&](ReduceOp op) { return !isAlongDepth(op, *uses[0]); }))
      reason = "its statistics are not taken along the axis that the product sums";
    else if (isRedoneTooOften(operand, prologue, uses))
      reason = "computing it again for each tile would cost more than storing it";
    if (reason.empty())
      return;
    emitRemark(operand.getLoc(), "not fused with the product that uses it, because ") << reason;
    store(operand, hasSweeps);
  }

  static bool isAlongDepth(ReduceOp op, OpOperand &use) {
    return countAlong(shapeOf(op.getInput()), op.getAxes()) == depthOf(cast<DotOp>(use.getOwner()));
  }

  /// Whether no other large value waits for them.
  bool areSweepsItsOwn(Value operand, const Prologue &prologue) const {
    SetVector<Operation *> reached(prologue.sweeps.begin(), prologue.sweeps.end());
    for (size_t i = 0; i < reached.size(); ++i) {
      for (Operation *user : reached[i]->getUsers()) {
        if (prologue.ops.contains(user) || (isWholeView(user) && isViewOf(user, operand)))
          reached.insert(user);
        else if (!isa<DotOp, FusedChainOp, func::ReturnOp>(user) &&
                 (isa<ReduceOp>(user) || ahead_.lookup(user->getResult(0)) >= rankOf(operand)))
          return false;
      }
    }
    return true;
  }

  static bool isViewOf(Operation *view, Value value) {
    return behindWholeViews(view->getResult(0)) == value;
  }

  bool isRedoneTooOften(Value operand, const Prologue &prologue, const Uses &uses) {
    Size times = timesRedone(uses);
    auto slowsProduct = [&] {
      bool computes = prologue.cost > 0 || llvm::any_of(prologue.ops, llvm::IsaPred<ConvertOp>);
      return computes && costs_.mostTimes &&
             typeOf(operand).getElementType().getIntOrFloatBitWidth() == 16 &&
             !facts_.isAtMost(times, *costs_.mostTimes);
    };
    return (prologue.cost > costs_.hidden || slowsProduct()) &&
           !facts_.isAtMost(times * product(shapeOf(operand)) *
                                std::max(prologue.cost, costs_.hidden),
                            costs_.launch);
  }

  Size timesRedone(const Uses &uses) const {
    Size times = -1;
    for (OpOperand *use : uses) {
      Size others = 1;
      Shape domain = cast<DotOp>(use->getOwner()).getDomain();
      for (auto [own, size] : llvm::zip_equal(shapeOf(use->get()), domain))
        others *= own == 1 ? size : 1;
      times += ceilDiv(others, costs_.reach);
    }
    return times;
  }

  /// A gradient's sums of the operand stay in a kernel that sweeps it anyway. Otherwise they read
  /// it as it is stored, and so can ride in a product; but not from an f16, whose range is too
  /// small.
  void store(Value operand, bool hasSweeps) {
    Value stored =
        hoist(operand, [&](Operation *user) { return !hasSweeps || !isa<ReduceOp>(user); });
    auto rounding = operand.getDefiningOp<ConvertOp>();
    if (hasSweeps || !rounding || !backward_.contains(operand) ||
        !rounding.getType().getElementType().isBF16())
      return;
    Value exact = rounding.getInput();
    for (Operation *user : llvm::to_vector(exact.getUsers())) {
      auto sum = dyn_cast<ReduceOp>(user);
      if (!sum || sum.getKind() != ReduceKind::Sum)
        continue;
      if (user->isBeforeInBlock(stored.getDefiningOp())) {
        rounding->moveBefore(user);
        stored.getDefiningOp()->moveBefore(user);
      }
      OpBuilder builder(user);
      user->setOperand(
          0,
          Expr(builder, unnamed(user->getLoc()), stored).convert(typeOf(exact).getElementType()));
    }
  }

  func::FuncOp function_;
  SizeFacts &facts_;
  PrologueCosts costs_;
  DenseSet<Value> afterProducts_, backward_;
  DenseMap<Value, size_t> ahead_;
};

struct PlanProductsPass : PrimitivePass<PlanProductsPass> {
  static constexpr StringLiteral kName = "nf-plan-products";
  static constexpr StringLiteral kSummary = "Choose which operands of products are stored first";

  PlanProductsPass(SizeFacts *facts, PrologueCosts costs) : PrimitivePass(facts), costs(costs) {}

  void rewrite(func::FuncOp function) {
    if (llvm::none_of(function.front(), llvm::IsaPred<DotOp, FusedChainOp>))
      return;
    roundOperandsBeforeViews(function);
    IRRewriter rewriter(&getContext());
    for (DotOp dot : llvm::to_vector(function.getOps<DotOp>()))
      lowerIfDegenerate(rewriter, dot);
    tidy(function);
    Planner(function, facts(), costs).run();
  }

  PrologueCosts costs;
};

} // namespace

std::unique_ptr<Pass> createPlanProductsPass(SizeFacts *facts, PrologueCosts costs) {
  return std::make_unique<PlanProductsPass>(facts, costs);
}

} // namespace nf
