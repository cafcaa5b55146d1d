// Rewrites that move a result by a rounding at most. None depends on how often a value is used, so
// a formula is rewritten the same way with and without its gradient.
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <cmath>

using namespace mlir;

namespace nf {
namespace {

using Rewritten = std::optional<Expr>;

Rewritten expandSmallPower(PowOp op, const Expr &x) {
  std::optional<double> exponent = constantOf(op.getRhs());
  if (!exponent)
    return std::nullopt;
  const double magnitude = std::abs(*exponent);
  if (magnitude == 0)
    return x.constant(1);
  if (magnitude == 0.5)
    return *exponent < 0 ? x.apply<RsqrtOp>() : x.apply<SqrtOp>();
  if (magnitude > 4 || magnitude != std::floor(magnitude))
    return std::nullopt;
  // The reciprocal comes first. Last, its derivative would square the power, and overflow early.
  const Expr base = *exponent < 0 ? 1 / x : x;
  if (magnitude == 1)
    return base;
  const Expr square = base * base;
  return magnitude == 2 ? square : square * (magnitude == 3 ? base : square);
}

Rewritten simplifyQuotient(DivOp op, const Expr &numerator) {
  Expr divisor = numerator.with(op.getRhs());
  if (constantOf(numerator) == 1.0) {
    auto root = op.getRhs().getDefiningOp<SqrtOp>();
    return root ? Rewritten(numerator.make<RsqrtOp>(root.getInput())) : std::nullopt;
  }
  // A mean keeps its division: that of equal numbers is then exact wherever their sum is.
  bool isDivisorRepeated = longAxes(divisor.shape()).size() < longAxes(shapeOf(op)).size();
  if (!isDivisorRepeated || op.getLhs().getDefiningOp<ReduceOp>())
    return std::nullopt;
  // Far from 1, the reciprocal of a constant may leave the range of f32.
  if (std::optional<double> constant = constantOf(divisor))
    if (!std::isnormal(static_cast<float>(1 / *constant)))
      return std::nullopt;
  return numerator * (1 / divisor);
}

Rewritten subtractNegated(AddOp op, const Expr &lhs) {
  if (auto negated = op.getRhs().getDefiningOp<NegOp>())
    return lhs - lhs.with(negated.getInput());
  if (auto negated = op.getLhs().getDefiningOp<NegOp>())
    return lhs.with(op.getRhs()) - lhs.with(negated.getInput());
  return std::nullopt;
}

template <typename Op, Rewritten (*rule)(Op, const Expr &)>
LogicalResult applyRule(Op op, PatternRewriter &rewriter) {
  Rewritten result = rule(op, Expr(rewriter, unnamed(op.getLoc()), op->getOperand(0)));
  if (result)
    replaceKeepingName(rewriter, op, *result);
  return success(result.has_value());
}

/// Computes once for each row what is the same along it.
struct ComputeBeforeBroadcast : OpTraitRewritePattern<trait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    Shape shape;
    SmallVector<Value> operands;
    for (Value operand : op->getOperands()) {
      auto broadcast = operand.getDefiningOp<BroadcastOp>();
      operands.push_back(broadcast ? broadcast.getInput() : operand);
      shape = broadcastShapes(shape, shapeOf(operands.back())).value_or(shape);
    }
    if (llvm::equal(operands, op->getOperands()))
      return failure();
    Operation *smaller = op->clone();
    smaller->setOperands(operands);
    Value result = smaller->getResult(0);
    result.setType(typeOf(result).withShape(shape));
    rewriter.insert(smaller);
    replaceKeepingName(rewriter, op, Expr(rewriter, unnamed(op->getLoc()), result));
    return success();
  }
};

struct SimplifyPass : FormulaPass<SimplifyPass> {
  static constexpr StringLiteral kName = "nf-simplify";
  static constexpr StringLiteral kSummary =
      "Apply rewrites that move a result by a rounding at most";

  void run(func::FuncOp function) {
    RewritePatternSet patterns(&getContext());
    patterns.add(applyRule<PowOp, expandSmallPower>);
    patterns.add(applyRule<DivOp, simplifyQuotient>);
    patterns.add(applyRule<AddOp, subtractNegated>);
    patterns.add<ComputeBeforeBroadcast>(&getContext());
    (void)applyPatternsGreedily(function, std::move(patterns),
                                GreedyRewriteConfig().setUseTopDownTraversal());
    tidy(function);
  }
};

} // namespace

std::unique_ptr<Pass> createSimplifyPass() { return std::make_unique<SimplifyPass>(); }

} // namespace nf
