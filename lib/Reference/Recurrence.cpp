#include "Recurrence.h"

#include <cmath>

namespace nf::reference {

static void forEachInStep(const Array &all, size_t axis, int64_t step,
                          llvm::function_ref<void(int64_t inAll, int64_t inStep)> visit) {
  const int64_t outer = countOf(Integers(all.shape).take_front(axis));
  const int64_t inner = countOf(Integers(all.shape).drop_front(axis + 1));
  for (int64_t i = 0; i < outer; ++i)
    for (int64_t j = 0; j < inner; ++j)
      visit((i * all.shape[axis] + step) * inner + j, i * inner + j);
}

static std::vector<int64_t> shapeOfStep(const Array &all, size_t axis) {
  std::vector<int64_t> shape = all.shape;
  shape[axis] = 1;
  return shape;
}

Array stepOf(const Array &all, size_t axis, int64_t step) {
  if (all.shape.empty() || all.shape[axis] == 1)
    return all;
  Array one = filled(shapeOfStep(all, axis), 0);
  forEachInStep(all, axis, step,
                [&](int64_t inAll, int64_t inStep) { one.values[inStep] = all.values[inAll]; });
  return one;
}

static void setStep(Array &all, size_t axis, int64_t step, const Array &one) {
  const Array whole = broadcast(one, shapeOfStep(all, axis));
  forEachInStep(all, axis, step,
                [&](int64_t inAll, int64_t inStep) { all.values[inAll] = whole.values[inStep]; });
}

Array scan(ScanOp op, llvm::ArrayRef<const Array *> operands, Integers shape, int64_t length) {
  mlir::Block &body = *op.getBody();
  const size_t axis = op.getAxis();
  std::vector<Array> carried;
  for (const Array *initial : operands.take_front(op.getInitial().size()))
    carried.push_back(*initial);
  Array result = filled(shape, 0);
  for (int64_t step = 0; step < length; ++step) {
    llvm::DenseMap<mlir::Value, Array> values;
    for (auto [index, argument] : llvm::enumerate(body.getArguments()))
      values[argument] =
          index < carried.size() ? carried[index] : stepOf(*operands[index], axis, step);
    for (mlir::Operation &inner : body.without_terminator()) {
      const auto inputs = llvm::map_to_vector(
          inner.getOperands(), [&](mlir::Value used) -> const Array * { return &values.at(used); });
      const std::optional<double> constant = constantOf(inner.getResult(0));
      Array value = constant ? filled({}, *constant) : map(scalarFunctionOf(&inner), inputs);
      values[inner.getResult(0)] = std::move(value);
    }
    if (op.getWhen() == When::Before)
      setStep(result, axis, step, carried[op.getCarry()]);
    for (auto [value, yielded] : llvm::zip_equal(carried, body.getTerminator()->getOperands()))
      value = values.at(yielded);
    if (op.getWhen() == When::After)
      setStep(result, axis, step, carried[op.getCarry()]);
  }
  return op.getWhen() == When::Last ? broadcast(carried[op.getCarry()], shape) : result;
}

static double finiteOr(double value, double otherwise) {
  return std::isfinite(value) ? value : otherwise;
}

std::vector<Array> streamNorm(const Array &x, StreamState state, const Array &gamma,
                              const Array &beta, double window, bool isFrozen) {
  Array y = x, samples = x, normalised = filled(x.shape, 0), scale = filled(x.shape, 1);
  const Array gammas = broadcast(gamma, x.shape), betas = broadcast(beta, x.shape);
  const size_t units = state.mean.values.size();
  for (int64_t step = 0; step < x.shape.front() && window > 1; ++step) {
    for (double &seen : state.seen.values)
      seen = isFrozen ? seen : std::min((seen >= 0 ? seen : 0) + 1, window);
    for (size_t unit = 0; unit < units; ++unit) {
      const size_t at = step * units + unit;
      const double sample = std::clamp(finiteOr(x.values[at], 0), -kLargestSample, kLargestSample);
      double mean = finiteOr(state.mean.values[unit], sample);
      double variance = std::max(finiteOr(state.variance.values[unit], 0), 0.0);
      if (!isFrozen) {
        const double seen = state.seen.values[state.seen.shape.empty() ? 0 : unit];
        mean += (sample - mean) / seen;
        variance += ((sample - mean) * (sample - mean) - variance) / seen;
        state.mean.values[unit] = mean;
        state.variance.values[unit] = variance;
      }
      const double deviation = std::max(std::sqrt(variance + 1e-10), 1e-4);
      const double weight = finiteOr(gammas.values[at], 1);
      samples.values[at] = sample;
      normalised.values[at] = (sample - mean) / deviation;
      scale.values[at] = weight / deviation;
      y.values[at] = weight * normalised.values[at] + finiteOr(betas.values[at], 0);
    }
  }
  return {y, samples, normalised, scale, state.mean, state.variance, state.seen};
}

} // namespace nf::reference
