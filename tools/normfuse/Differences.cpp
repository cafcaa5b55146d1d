#include "Differences.h"

#include "normfuse/Compiler/Reference.h"
#include "normfuse/IO/Elements.h"

#include <cfloat>
#include <cmath>
#include <numeric>
#include <random>

namespace nf::tool {
namespace {

using Numbers = std::vector<double>;

constexpr int kDirections = 3;
/// Relative to a tensor's values. A long step may cross a kink and a short one drown in rounding,
/// so the best counts; a wrong gradient is wrong at all of them.
constexpr double kSteps[] = {1e-5, 1e-7, 1e-9};

Numbers numbersOf(const TensorView &view) {
  Numbers numbers;
  io::forEachElement(view, [&](const char *at) { numbers.push_back(loadElement(view.dtype, at)); });
  return numbers;
}

double dot(const Numbers &a, const Numbers &b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// A call with every float tensor in f64, so that a cast to `x.dtype` rounds nothing.
class WideCall {
public:
  WideCall(const Source &source, const Job &job)
      : source_(source), job_(job), arguments_(job.arguments()), storage_(arguments_.size()) {
    for (auto [argument, numbers] : llvm::zip_equal(arguments_, storage_)) {
      if (!argument.isTensor() || !isFloat(argument.tensor.dtype))
        continue;
      numbers = numbersOf(argument.tensor);
      argument = TensorView(numbers.data(), DType::F64, argument.tensor.shape());
    }
  }

  Result<double> errorOf(size_t parameter) {
    NF_ASSIGN(exact, evaluate(only(parameter)));
    const Numbers &gradient = exact.gradients.front().values, &values = storage_[parameter];
    const double size = std::sqrt(dot(values, values) / static_cast<double>(values.size()));
    double worst = 0;
    for (int round = 0; round < kDirections; ++round) {
      Numbers direction(values.size());
      std::ranges::generate(direction, [&] { return normal_(engine_); });
      double best = INFINITY;
      for (double step : kSteps) {
        NF_ASSIGN(measured, slope(parameter, direction, step * (size > 0 ? size : 1)));
        const double miss = std::abs(measured.value - dot(gradient, direction));
        // Only a gradient that even the longest step cannot measure is excused.
        const double unmeasurable = measured.noise * step / kSteps[0] / kDifferenceBound;
        const double length =
            std::max({std::sqrt(dot(gradient, gradient)), std::abs(measured.value), unmeasurable});
        best = std::fmin(best, miss == 0 ? 0 : miss / length);
        if (best <= kDifferenceBound)
          break;
      }
      worst = std::max(worst, best);
    }
    return worst;
  }

private:
  struct Slope {
    double value = 0;
    double noise = 0; ///< What rounding alone may add to it.
  };

  Result<ReferenceValues> evaluate(ParameterSet wanted) const {
    return evaluateReference(source_, job_.kernel().function().name(), arguments_,
                             job_.cotangents(), wanted);
  }

  Result<ReferenceValues> evaluateAt(size_t parameter, const Numbers &direction, double step) {
    Numbers &values = storage_[parameter];
    const Numbers original = values;
    for (auto [value, towards] : llvm::zip_equal(values, direction))
      value += step * towards;
    Result<ReferenceValues> found = evaluate(0);
    std::ranges::copy(original, values.begin());
    return found;
  }

  /// Of the results, weighted by the cotangents.
  Result<Slope> slope(size_t parameter, const Numbers &direction, double step) {
    NF_ASSIGN(above, evaluateAt(parameter, direction, step));
    NF_ASSIGN(below, evaluateAt(parameter, direction, -step));
    double change = 0, squares = 0;
    for (auto [cotangent, high, low] : llvm::zip(job_.cotangents(), above.results, below.results)) {
      if (!cotangent.isTensor())
        continue;
      for (auto [weight, a, b] : llvm::zip(numbersOf(cotangent.tensor), high.values, low.values)) {
        change += a == b ? 0 : weight * (a - b);
        squares += std::isfinite(a) ? weight * a * weight * a : 0;
      }
    }
    return Slope{change / (2 * step), 4 * DBL_EPSILON * std::sqrt(squares) / step};
  }

  const Source &source_;
  const Job &job_;
  std::vector<Argument> arguments_;
  std::vector<Numbers> storage_;
  std::mt19937_64 engine_;
  std::normal_distribution<double> normal_;
};

} // namespace

Result<std::vector<double>> errorsAgainstDifferences(const Source &source, const Job &job) {
  WideCall call(source, job);
  std::vector<double> errors;
  for (const NamedTensor &gradient : job.gradients()) {
    NF_ASSIGN(error, call.errorOf(*job.kernel().function().positionOf(gradient.name)));
    errors.push_back(error);
  }
  return errors;
}

} // namespace nf::tool
