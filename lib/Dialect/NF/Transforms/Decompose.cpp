// The definition of each named operator. Its gradient is derived from this, kinks included.
#include "Loops/Loops.h"

#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace nf {
namespace {

using Axes = ArrayRef<int64_t>;

SmallVector<int64_t> axesFrom(uint64_t first, const Expr &x) {
  return llvm::to_vector(llvm::seq<int64_t>(static_cast<int64_t>(first), std::ssize(x.shape())));
}

Expr mean(const Expr &x, Axes axes) { return x.sum(axes) / x.size(countAlong(x.shape(), axes)); }

Expr inverseRoot(const Expr &meanSquare, Value eps) {
  return (meanSquare + meanSquare.with(eps)).apply<RsqrtOp>();
}

Expr rootMeanNormed(const Expr &x, Axes axes, Value eps) {
  return x * inverseRoot(mean(x * x, axes), eps);
}

Expr affine(const Expr &x, Value gamma, Value beta) {
  Expr y = gamma ? x * x.with(gamma) : x;
  return beta ? y + x.with(beta) : y;
}

/// The shift cancels, so it needs no gradient.
Expr belowMaximum(const Expr &x, Axes axes) {
  return x - x.reduce(ReduceKind::Max, axes).apply<StopGradientOp>();
}

Expr define(RmsNormOp op, const Expr &x) {
  Expr y = rootMeanNormed(x, axesFrom(op.getAxis(), x), op.getEps());
  if (!op.getWeight())
    return y;
  Expr weight = x.with(op.getWeight());
  return y * (op.getPlusOne() ? weight + 1 : weight);
}

Expr define(LayerNormOp op, const Expr &x) {
  SmallVector<int64_t> axes = axesFrom(op.getAxis(), x);
  return affine(rootMeanNormed(x - mean(x, axes), axes, op.getEps()), op.getGamma(), op.getBeta());
}

using Three = std::array<Expr, 3>;

Three define(GroupNormOp op, const Expr &x) {
  Size groups = static_cast<int64_t>(op.getGroups());
  Shape shape(x.shape());
  shape[1] = floorDiv(shape[1], groups);
  shape.insert(shape.begin() + 1, groups);
  Expr grouped = x.reshape(shape);
  SmallVector<int64_t> axes = axesFrom(2, grouped);
  Expr centre = mean(grouped, axes), centred = grouped - centre;
  Expr rstd = inverseRoot(mean(centred * centred, axes), op.getEps());
  auto reported = [&](const Expr &statistic) {
    return statistic.apply<StopGradientOp>().reshape(shapeOf(op.getMean()));
  };
  return {affine((centred * rstd).reshape(x.shape()), op.getGamma(), op.getBeta()),
          reported(centre), reported(rstd)};
}

Three define(BatchNormOp op, const Expr &x) {
  Expr runningMean = x.with(op.getRunningMean()), runningVar = x.with(op.getRunningVar());
  SmallVector<int64_t> axes = axesFrom(0, x);
  axes.erase(axes.begin() + 1);
  Expr centre = op.getTraining() ? mean(x, axes) : runningMean, centred = x - centre;
  Expr variance = op.getTraining() ? mean(centred * centred, axes) : runningVar;
  Expr y = affine(centred * inverseRoot(variance, op.getEps()), op.getGamma(), op.getBeta());
  if (!op.getTraining())
    return {y, runningMean, runningVar};

  Expr count = x.size(countAlong(x.shape(), axes)), momentum = x.with(op.getMomentum());
  auto moved = [&](const Expr &running, const Expr &seen) {
    Expr kept = running * (1 - momentum);
    Expr blend = kept + seen.apply<StopGradientOp>() * momentum;
    return where(count.compare(Predicate::EQ, 0), running, blend);
  };
  return {y, moved(runningMean, centre), moved(runningVar, variance * (count / (count - 1)))};
}

Expr define(MeanOp op, const Expr &x) { return mean(x, op.getAxes()); }

Expr define(VarOp op, const Expr &x) {
  Expr centred = x - mean(x, op.getAxes());
  return mean(centred * centred, op.getAxes());
}

Expr define(SoftmaxOp op, const Expr &x) {
  Expr weights = belowMaximum(x, op.getAxes()).apply<ExpOp>();
  return weights / weights.sum(op.getAxes());
}

Expr define(LogSoftmaxOp op, const Expr &x) {
  Expr shifted = belowMaximum(x, op.getAxes());
  return shifted - shifted.apply<ExpOp>().sum(op.getAxes()).apply<LogOp>();
}

Expr define(ReluOp, const Expr &x) { return where(x.compare(Predicate::LE, 0), x.constant(0), x); }

Expr define(LeakyReluOp op, const Expr &x) {
  Expr sloped = x * x.with(op.getRhs());
  return where(x.compare(Predicate::GT, 0), x, sloped);
}

Expr define(SiluOp, const Expr &x) { return x * x.apply<SigmoidOp>(); }

Expr define(GeluOp, const Expr &x) {
  Expr error = (x * (1 / std::numbers::sqrt2)).apply<ErfOp>();
  return x * (error * 0.5 + 0.5);
}

Expr define(GeluTanhOp, const Expr &x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel in the negative tail.
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * (x * (x * x * (0.044715 * kScale) + kScale)).apply<SigmoidOp>();
}

Expr define(ClipOp op, const Expr &x) {
  // At and beyond a bound, the maximum or minimum serves only to keep a NaN on either side.
  Expr y = x;
  if (constantOf(op.getLow()) != -INFINITY) {
    Expr low = y.make<MaximumOp>(y.apply<StopGradientOp>().value(), op.getLow());
    y = where(y.compare(Predicate::GT, op.getLow()), y, low);
  }
  if (constantOf(op.getHigh()) != INFINITY) {
    Expr high = y.make<MinimumOp>(y.apply<StopGradientOp>().value(), op.getHigh());
    y = where(y.compare(Predicate::LT, op.getHigh()), y, high);
  }
  return y;
}

/// `1 - p`, taken before a run-time float is rounded: near 1, that would lose most of its digits.
Expr complementOf(const Expr &p) {
  auto rounding = p.value().getDefiningOp<ConvertOp>();
  if (!rounding || !rounding.getInput().getType().getElementType().isF64())
    return 1 - p;
  return (1 - p.with(rounding.getInput())).convert(typeOf(p).getElementType());
}

/// A product rather than a selection, so that a dropped NaN stays NaN, as in PyTorch.
Expr define(DropoutOp op, const Expr &x) {
  Expr p = x.with(op.getP()), share = complementOf(p);
  if (constantOf(p) == 0.0)
    return x;
  Expr zero = x.constant(0), nan = x.constant(NAN);
  Expr dropped = where(p.compare(Predicate::GE, 0), zero, nan);
  dropped = where(share.compare(Predicate::GE, 0), dropped, nan);
  Expr kept = where(share.compare(Predicate::GT, 0), 1 / share, zero) + dropped;
  Type mask = typeOf(x).withElementType(IntegerType::get(op.getContext(), 1));
  return x * where(x.make<RandomMaskOp>(mask, op.getP(), op.getSeed()), kept, dropped);
}

/// As the front end writes `lhs @ rhs`.
Expr matrixProduct(const Expr &lhs, const Expr &rhs, Type element) {
  Shape left(lhs.shape()), right(rhs.shape());
  left.push_back(1);
  right.insert(right.end() - 2, 1);
  int64_t depth = std::ssize(left) - 2;
  Expr sum = lhs.make<DotOp>(lhs.reshape(left).value(), rhs.reshape(right).value(), ArrayRef(depth),
                             element);
  Shape shape(sum.shape());
  shape.erase(shape.begin() + depth);
  return sum.reshape(shape);
}

/// A softmax over the last axis, whose row is zeros if it is all minus infinity.
Expr softmaxOfVisible(const Expr &x) {
  int64_t last = std::ssize(x.shape()) - 1;
  Expr largest = x.reduce(ReduceKind::Max, last).apply<StopGradientOp>();
  Expr shift = where(largest.compare(Predicate::EQ, -INFINITY), x.constant(0), largest);
  Expr weights = (x - shift).apply<ExpOp>(), total = weights.sum(last);
  return weights / where(total.compare(Predicate::EQ, 0), x.constant(1), total);
}

Expr define(AttentionOp op, const Expr &q) {
  Size heads = q.shape()[1], shared = shapeOf(op.getK())[1];
  // The heads that share a key get an axis of their own, along which k and v broadcast.
  auto grouped = [&](Value value, bool isShared) {
    Shape shape(shapeOf(value));
    if (heads != shared && !shape.empty()) {
      bool isCut = !isShared && shape[1] != 1;
      shape.insert(shape.begin() + 2, isCut ? floorDiv(heads, shared) : 1);
      shape[1] = isCut ? shared : shape[1];
    }
    return q.with(value).reshape(shape);
  };
  Type element = op.getType().getElementType();
  Expr scores = matrixProduct(grouped(q, false), grouped(op.getK(), true).transposed(), element) *
                q.with(op.getScale());
  Expr hidden = scores.constant(-INFINITY);
  if (op.getMask()) {
    Expr mask = grouped(op.getMask(), false);
    scores = typeOf(mask).isMask() ? where(mask, scores, hidden) : scores + mask;
  }
  if (op.getCausal()) {
    ArrayRef<Size> sides = scores.shape().take_back(2);
    Shape shape(scores.shape().size() - 2, 1);
    llvm::append_range(shape, sides);
    Type type = TensorType::get(sides, IntegerType::get(op.getContext(), 1));
    scores = where(q.make<TriangleOp>(type, sides[1] - sides[0]).reshape(shape), scores, hidden);
  }
  Expr weights = softmaxOfVisible(scores).convert(typeOf(q).getElementType());
  return matrixProduct(weights, grouped(op.getV(), true), element).reshape(shapeOf(op));
}

Expr define(ConcatOp op, const Expr &first) {
  Expr whole = first.constant(0).broadcast(shapeOf(op));
  Shape starts(whole.shape().size());
  for (Value input : op.getInputs()) {
    whole = whole.make<InsertOp>(op.getType(), input, whole.value(), ArrayRef(starts));
    starts[op.getAxis()] += shapeOf(input)[op.getAxis()];
  }
  return whole;
}

struct DecomposePass : FormulaPass<DecomposePass> {
  static constexpr StringLiteral kName = "nf-decompose";
  static constexpr StringLiteral kSummary = "Write named operators and loops out in primitives";

  void run(func::FuncOp function) {
    IRRewriter rewriter(&getContext());
    function.walk([&](Operation *op) {
      rewriter.setInsertionPoint(op);
      auto input = [&] { return Expr(rewriter, unnamed(op->getLoc()), op->getOperand(0)); };
      TypeSwitch<Operation *>(op)
          .Case<RmsNormOp, LayerNormOp, MeanOp, VarOp, SoftmaxOp, LogSoftmaxOp, ReluOp, LeakyReluOp,
                SiluOp, GeluOp, GeluTanhOp, ClipOp, DropoutOp, AttentionOp, ConcatOp>(
              [&](auto named) { replaceKeepingName(rewriter, op, define(named, input())); })
          .Case<GroupNormOp, BatchNormOp>([&](auto named) {
            auto [y, second, third] = define(named, input());
            rewriter.replaceOp(op, {y.value(), second.value(), third.value()});
          })
          .Case([&](StreamNormOp named) { decomposeStreamNorm(rewriter, named); });
    });
    if (failed(liftLoops(function)))
      return signalPassFailure();
    tidy(function);
  }
};

} // namespace

std::unique_ptr<Pass> createDecomposePass() { return std::make_unique<DecomposePass>(); }

} // namespace nf
