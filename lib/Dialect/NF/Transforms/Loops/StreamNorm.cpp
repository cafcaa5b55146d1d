// The definition of nf.stream_norm. Only the statistics are in its loop.
#include "Loops.h"

#include <cmath>

using namespace mlir;

namespace nf {
namespace {

constexpr double kEpsilon = 1e-10, kLeastDeviation = 1e-4;

Expr finiteOr(const Expr &x, const Expr &otherwise) {
  return where(x.apply<AbsOp>().compare(Predicate::LT, INFINITY), x, otherwise);
}

/// Of numbers that are not NaN, which spares a `minimum` its checks.
Expr atMost(const Expr &x, const Expr &limit) {
  return where(x.compare(Predicate::LT, limit), x, limit);
}

Expr healedVariance(const Expr &x) {
  Expr isSound = x.make<AndOp>(x.compare(Predicate::GE, 0).value(),
                               x.compare(Predicate::LT, INFINITY).value());
  return where(isSound, x, x.constant(0));
}

struct Statistics {
  Expr mean, variance, seen;
};

class Definition {
public:
  Definition(OpBuilder &builder, StreamNormOp op)
      : builder_(builder), op_(op), location_(unnamed(op.getLoc())),
        x_(builder, location_, op.getInput()), window_(x_.with(op.getWindow())),
        isActive_(window_.compare(Predicate::GT, 1)) {}

  SmallVector<Value> results() {
    Expr zero = x_.constant(0), one = x_.constant(1), finite = finiteOr(x_, zero);
    Expr low = x_.make<MaximumOp>(finite.value(), x_.constant(-kLargestSample).value());
    Expr samples = atMost(low, x_.constant(kLargestSample)).apply<StopGradientOp>();
    Statistics last{stateOf(op_.getRunningMean()), stateOf(op_.getRunningVar()),
                    stateOf(op_.getSeen())};
    auto [mean, variance] = track(samples, last);

    Expr rstd = atMost((variance + kEpsilon).apply<RsqrtOp>(), x_.constant(1 / kLeastDeviation));
    rstd = where(isActive_, rstd, one);
    Expr normalised = where(isActive_, (standingFor(samples, x_) - mean) * rstd, zero);
    Expr y = normalised, scale = rstd;
    if (op_.getGamma()) {
      Expr gamma = healed(op_.getGamma(), one);
      y = y * gamma;
      scale = where(isActive_, scale * gamma, one);
    }
    if (op_.getBeta())
      y = y + healed(op_.getBeta(), zero);
    auto reported = [&](const Expr &value) {
      return value.apply<StopGradientOp>().broadcast(x_.shape());
    };
    return {where(isActive_, y, x_),
            reported(where(isActive_, samples, x_)),
            reported(normalised),
            reported(scale),
            last.mean,
            last.variance,
            last.seen};
  }

private:
  Expr stateOf(Value state) const { return x_.with(state).apply<StopGradientOp>(); }

  /// `value`, whose gradient goes unchanged to `original`.
  Expr standingFor(const Expr &value, const Expr &original) {
    auto op = CustomGradientOp::create(builder_, location_, TypeRange(typeOf(value)),
                                       ValueRange(value.value()), ValueRange(original.value()));
    OpBuilder::InsertionGuard guard(builder_);
    Block *body = builder_.createBlock(&op.getRegion(), {}, op.getResultTypes(), location_);
    YieldOp::create(builder_, location_, body->getArguments());
    return value.with(op.getResult(0));
  }

  Expr healed(Value weight, const Expr &fresh) {
    return standingFor(finiteOr(x_.with(weight), fresh), x_.with(weight));
  }

  Statistics step(const Statistics &old, const Expr &sample) const {
    auto learnt = [&](const Expr &now, const Expr &before) {
      return where(isActive_, now, before);
    };
    Expr counted = where(old.seen.compare(Predicate::GE, 0), old.seen, x_.constant(0));
    Expr seen = learnt(atMost(counted + 1, window_), old.seen), rate = 1 / seen;
    Expr mean = finiteOr(old.mean, sample), variance = healedVariance(old.variance);
    mean = learnt(mean + (sample - mean) * rate, old.mean);
    Expr distance = sample - mean;
    return {mean, learnt(variance + (distance * distance - variance) * rate, old.variance), seen};
  }

  /// The mean and the variance for each sample. Moves `state` past all of them.
  std::pair<Expr, Expr> track(const Expr &samples, Statistics &state) {
    Shape row(x_.shape());
    row.front() = 1;
    if (op_.getFrozen())
      return {finiteOr(state.mean.reshape(row), samples),
              healedVariance(state.variance.reshape(row))};
    if (x_.shape().front() == 1 && op_->getParentOfType<LoopOp>()) {
      state = step(state, samples.reshape(state.mean.shape()));
      return {state.mean.reshape(row), state.variance.reshape(row)};
    }

    Type each = typeOf(state.mean), count = typeOf(state.seen), all = typeOf(x_);
    auto loop = LoopOp::create(builder_, location_, TypeRange{each, each, count, all, all},
                               ValueRange{state.mean, state.variance, state.seen},
                               ValueRange(samples.value()), x_.shape().front());
    OpBuilder::InsertionGuard guard(builder_);
    Block *body = builder_.createBlock(&loop.getRegion(), {}, TypeRange{each, each, count, each},
                                       SmallVector<Location>(4, location_));
    auto firstThree = [&](ValueRange values) {
      return Statistics{x_.with(values[0]), x_.with(values[1]), x_.with(values[2])};
    };
    Statistics next = step(firstThree(body->getArguments()), x_.with(body->getArgument(3)));
    YieldOp::create(builder_, location_,
                    ValueRange{next.mean, next.variance, next.seen, next.mean, next.variance});
    state = firstThree(loop.getResults());
    return {x_.with(loop.getResult(3)), x_.with(loop.getResult(4))};
  }

  OpBuilder &builder_;
  StreamNormOp op_;
  Location location_;
  Expr x_, window_, isActive_;
};

} // namespace

void decomposeStreamNorm(RewriterBase &rewriter, StreamNormOp op) {
  rewriter.replaceOp(op, Definition(rewriter, op).results());
}

} // namespace nf
