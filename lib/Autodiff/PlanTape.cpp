// Chooses the tape, within the user's budget, and gives the backward pass its forward values.
#include "Tape.h"
#include "TapeCut.h"

#include "normfuse/Autodiff/Passes.h"
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace nf {
namespace {

/// The `y` of `y = select(x <= 0, 0, x)` or `select(x > 0, x, 0)`, which compares with 0 as x does.
Value rectifiedBy(CompareOp mask) {
  bool isLow = mask.getPredicate() == Predicate::LE;
  if ((!isLow && mask.getPredicate() != Predicate::GT) || constantOf(mask.getRhs()) != 0.0)
    return nullptr;
  for (Operation *user : mask->getUsers())
    if (isa<SelectOp>(user) && user->getOperand(isLow ? 2 : 1) == mask.getLhs() &&
        constantOf(user->getOperand(isLow ? 1 : 2)) == 0.0)
      return user->getResult(0);
  return nullptr;
}

/// Where a product's gradient needs a rectified value anyway, the mask is taken from that. Not from
/// an f16, in which a small positive number may be 0.
void takeMasksFromOperands(func::FuncOp function) {
  DenseSet<Value> backward = backwardValues(function);
  DenseMap<Value, Value> kept;
  for (DotOp dot : function.getOps<DotOp>()) {
    for (Value operand : dot->getOperands()) {
      while (isa_and_present<ReshapeOp, TransposeOp>(operand.getDefiningOp()))
        operand = operand.getDefiningOp()->getOperand(0);
      auto rounding = operand.getDefiningOp<ConvertOp>();
      if (backward.contains(dot) && !typeOf(operand).getElementType().isF16())
        kept[rounding ? rounding.getInput() : operand] = operand;
    }
  }
  for (CompareOp mask : llvm::to_vector(function.getOps<CompareOp>())) {
    Value rectified = kept.lookup(rectifiedBy(mask));
    if (!rectified || backward.contains(mask))
      continue;
    OpBuilder builder(mask);
    builder.setInsertionPointAfterValue(rectified);
    Value same = Expr(builder, mask.getLoc(), rectified)
                     .convert(typeOf(mask.getLhs()).getElementType())
                     .compare(mask.getPredicate(), 0);
    mask->replaceUsesWithIf(ValueRange(same), [&](OpOperand &use) {
      return use.getOwner()->getNumResults() == 1 &&
             backward.contains(use.getOwner()->getResult(0)) &&
             same.getDefiningOp()->isBeforeInBlock(use.getOwner());
    });
  }
}

class TapeWriter {
public:
  explicit TapeWriter(const TapeCut &cut) : cut_(cut) {}

  void write(const Fates &fates, MLIRContext *context) {
    OpBuilder builder(context);
    IRMapping inBackward;
    for (auto [value, fate] : fates) {
      builder.setInsertionPointAfterValue(value);
      if (fate == Fate::Recomputed)
        builder.clone(*value.getDefiningOp(), inBackward);
      else
        inBackward.map(value, fate == Fate::Argument
                                  ? value
                                  : keepAsUsed(Expr(builder, value.getLoc(), value)).value());
    }
    for (OpOperand *use : cut_.demands())
      use->set(inBackward.lookup(use->get()));
  }

private:
  static Expr keep(const Expr &value) {
    auto wish = value.value().getDefiningOp<TapeWishOp>();
    bool isPinned = wish && wish.getPinned();
    // Without its axes of size 1, an entry has no more axes than an argument can.
    Shape shape(value.shape());
    if (!isPinned)
      llvm::erase(shape, 1);
    Value kept = value.convert(keptType(value)).reshape(shape);
    Value entry = value.make<TapeSaveOp>(SavedType::get(kept.getContext(), typeOf(kept)), kept);
    if (isPinned)
      entry.getDefiningOp()->setAttr(kPinnedAttribute, wish.getLabelAttr());
    return value.make<TapeLoadOp>(kept.getType(), entry)
        .reshape(value.shape())
        .convert(typeOf(value).getElementType());
  }

  /// The views from a chain's result to where its heads are transposed back, if they are.
  SmallVector<Operation *> viewsToTransposition(Value value) const {
    auto isChainedResult = [&](Operation *op) {
      auto rounding = dyn_cast_if_present<ConvertOp>(op);
      op = rounding ? rounding.getInput().getDefiningOp() : op;
      return isa_and_present<MulOp>(op) && isChained(op->getOperand(0).getDefiningOp());
    };
    SmallVector<Operation *> views;
    for (bool goesOn = isChainedResult(value.getDefiningOp()); goesOn;) {
      auto next = llvm::find_if(value.getUsers(), [&](Operation *user) {
        return isa<ReshapeOp, TransposeOp>(user) && cut_.isForward(user->getResult(0));
      });
      goesOn = next != value.getUsers().end();
      if (goesOn) {
        value = views.emplace_back(*next)->getResult(0);
        if (auto transpose = dyn_cast<TransposeOp>(*next))
          return transpose.getAxes().back() + 1 == typeOf(value).getRank() ? views
                                                                           : decltype(views)();
      }
    }
    return {};
  }

  /// The forward pass reads the entry too, so it lies in memory as the next product wants it.
  Expr keepAsUsed(const Expr &value) const {
    SmallVector<Operation *> views = viewsToTransposition(value);
    if (views.empty())
      return keep(value);
    auto transpose = cast<TransposeOp>(views.back());
    Expr viewed = value.reshape(shapeOf(transpose.getInput())).transpose(transpose.getAxes());
    return keep(viewed)
        .transpose(invertPermutationVector(transpose.getAxes()))
        .reshape(value.shape());
  }

  const TapeCut &cut_;
};

/// The multiplications that it takes to redo one element of a product.
Size workPerElement(DotOp dot) {
  Size depth = countAlong(dot.getDomain(), dot.getAxes());
  return dot.getTile() ? 2 * depth : depth;
}

struct PlanTapePass : FormulaPass<PlanTapePass> {
  static constexpr StringLiteral kName = "nf-plan-tape";
  static constexpr StringLiteral kSummary = "Choose what the backward pass keeps and recomputes";

  PlanTapePass(SizeFacts *facts, std::optional<int64_t> bytes) : given(facts) {
    budget = bytes.value_or(kNoBudget);
  }
  PlanTapePass(const PlanTapePass &other) : FormulaPass(other), given(other.given) {}

  void run(func::FuncOp function) {
    takeMasksFromOperands(function);
    // An op's own rule uses its result from before the wish, which would be kept a second time.
    for (TapeWishOp wish : function.getOps<TapeWishOp>())
      wish.getInput().replaceUsesWithIf(
          wish, [&](OpOperand &use) { return wish->isBeforeInBlock(use.getOwner()); });
    TapeCut cut(function);
    std::optional<Fates> fates = cut.solve();
    if (!fates)
      emitError(function.getLoc(), "a value that is to be recomputed must be kept, since it is a "
                                   "State's old value or the result of a reduction");
    else if (budget != kNoBudget)
      fates = meetBudget(function, cut, *fates);
    if (!fates)
      return signalPassFailure();
    TapeWriter(cut).write(*fates, &getContext());
    for (TapeWishOp wish : llvm::make_early_inc_range(function.getOps<TapeWishOp>())) {
      wish.replaceAllUsesWith(wish.getInput());
      wish.erase();
    }
  }

  /// Lets one product after another be redone, the cheapest first. Each question about a size
  /// leaves a guard, so both directions get the same answers for any call.
  std::optional<Fates> meetBudget(func::FuncOp function, TapeCut &cut, Fates fates) {
    SizeFacts none;
    SizeFacts &facts = given ? *given : none;
    while (!facts.isAtMost(cut.bytesOf(fates), budget)) {
      SmallVector<DotOp> products = cut.protectedProducts();
      if (products.empty()) {
        std::optional<int64_t> least = facts.valueOf(cut.bytesOf(fates));
        emitError(function.getLoc(), "the tape cannot meet its budget of ")
            << budget.getValue() << " bytes: "
            << (least ? "its statistics and pinned values alone take " + std::to_string(*least)
                      : "its size is open; give every size, or an example");
        return std::nullopt;
      }
      DotOp cheapest = products.front();
      for (DotOp dot : products)
        if (!facts.isAtMost(workPerElement(cheapest) - workPerElement(dot), 0))
          cheapest = dot;
      cut.allowToRedo(cheapest);
      fates = *cut.solve();
    }
    return fates;
  }

  static constexpr int64_t kNoBudget = INT64_MAX;
  SizeFacts *given;
  Option<int64_t> budget{*this, "budget", llvm::cl::desc("The most bytes on the tape")};
};

} // namespace

std::unique_ptr<Pass> createPlanTapePass(SizeFacts *facts, std::optional<int64_t> budget) {
  return std::make_unique<PlanTapePass>(facts, budget);
}

} // namespace nf
