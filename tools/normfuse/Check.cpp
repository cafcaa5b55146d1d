#include "Differences.h"
#include "Table.h"

#include "normfuse/Compiler/Reference.h"
#include "normfuse/IO/Elements.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cfloat>
#include <cmath>

namespace nf::tool {
namespace {

/// One last place of an 8-bit type, where a value near a tie may round either way, and two of a
/// 16-bit type. The wider types also carry the arithmetic's own error.
double boundFor(DType type) {
  switch (type) {
  case DType::F8E5M2:
    return 0x1p-2;
  case DType::F8E4M3:
    return 0x1p-3;
  case DType::I8:
    return 0x1p-7;
  case DType::BF16:
    return 0x1p-6;
  case DType::F16:
    return 0x1p-9;
  case DType::F32:
    return 2e-5;
  case DType::F64:
    return 1e-12;
  case DType::Bool:
  case DType::I32:
  case DType::I64:
    break;
  }
  return 0;
}

/// The reference keeps the bits of operands that TF32 drops.
constexpr double kTF32Bound = 0x1p-8;

/// Below this, the type's values are evenly spaced.
double smallestNormal(DType type) {
  if (type == DType::F32 || type == DType::F64 || type == DType::Bool)
    return type == DType::F64 ? DBL_MIN : FLT_MIN;
  return type == DType::I8 ? 128 : std::ldexp(1, SmallFloat::of(type).minExponent());
}

/// Of the finite values.
double rootMeanSquare(std::span<const double> values) {
  long double squares = 0;
  for (long double value : values)
    squares += std::isfinite(value) ? value * value : 0;
  return squares == 0 ? 0 : static_cast<double>(std::sqrt(squares / values.size()));
}

/// The size of each tensor's values. A gradient that cancels to 0 even in f64, as that of a bias
/// before a norm does, has none of its own, and takes that of the largest gradient.
std::vector<double> typicalMagnitudes(std::span<const ReferenceTensor> tensors, size_t gradients) {
  std::vector<double> sizes;
  for (const ReferenceTensor &tensor : tensors)
    sizes.push_back(rootMeanSquare(tensor.values));
  const std::span<double> ofGradients = std::span(sizes).last(gradients);
  const double largest = gradients == 0 ? 0 : std::ranges::max(ofGradients);
  for (double &size : ofGradients)
    size = size < 1e-12 * largest ? largest : size;
  std::ranges::replace(sizes, 0.0, 1.0);
  return sizes;
}

/// The largest |got - exact| / (|exact| + typical magnitude). The second term excuses an element
/// that is small because its terms cancel. NaNs and infinities must be the same.
double errorOf(const TensorView &tensor, const ReferenceTensor &reference, double typical) {
  if (!llvm::equal(tensor.shape(), reference.shape))
    return INFINITY;
  double floor = std::max(typical, smallestNormal(tensor.dtype));
  double worst = 0;
  auto next = reference.values.begin();
  io::forEachElement(tensor, [&](const char *element) {
    double got = loadElement(tensor.dtype, element);
    double exact = *next++;
    if (std::isfinite(got) && std::isfinite(exact))
      worst = std::max(worst, std::abs(got - exact) / (std::abs(exact) + floor));
    else if (std::isnan(exact) ? !std::isnan(got) : got != roundTo(tensor.dtype, exact))
      worst = INFINITY;
  });
  return worst;
}

/// With the gradients among the results, in the order of Job::outputs.
Result<ReferenceValues> referenceFor(const Module &module, const Job &job) {
  const Function &function = job.kernel().function();
  ParameterSet wanted = 0;
  for (const NamedTensor &gradient : job.gradients())
    wanted |= only(*function.positionOf(gradient.name));
  NF_ASSIGN(exact, evaluateReference(module.source(), function.name(), job.arguments(),
                                     job.cotangents(), wanted));
  std::ranges::move(exact.gradients, std::back_inserter(exact.results));
  return std::move(exact);
}

struct Finding {
  std::string tensor, type;
  double error, bound;
};

/// Prints the findings, and fails if one is out of bounds.
Status judge(std::span<const Finding> findings, const std::string &standard) {
  Table table({"tensor", "type", "error", "bound", "verdict"});
  std::vector<std::string> failed;
  for (const auto &[tensor, type, error, bound] : findings) {
    table.add({tensor, type, llvm::formatv("{0:e1}", error), llvm::formatv("{0:e1}", bound),
               error <= bound ? "ok" : "FAILED"});
    if (!(error <= bound))
      failed.push_back(tensor);
  }
  table.print(llvm::outs());
  if (failed.empty())
    return {};
  return invalidArgument("too far from " + standard + ": " + llvm::join(failed, ", "));
}

class CheckCommand final : public Command {
public:
  CheckCommand()
      : Command("check", "Find errors in a file, or compare a call with the f64 reference",
                "FILE [FUNCTION NAME=VALUE...]") {}

private:
  Misuse validateOwn() const override {
    if (!(tolerance_ >= 0))
      return "--tolerance cannot be negative";
    return calls().empty() ? std::nullopt : requireRunnable();
  }

  Status run(const Module &module) override {
    if (calls().empty()) {
      size_t count = module.source().functions().size();
      llvm::outs() << module.source().fileName() << ": no errors in " << count
                   << (count == 1 ? " function\n" : " functions\n");
      return {};
    }

    BuildOptions options = buildOptions(targets().front(), /*backward=*/true);
    NF_ASSIGN(job, Job::create(module, calls().front(), device(), options, seed()));
    NF_TRY(job.differentiateAtRandom());
    NF_ASSIGN(reference, referenceFor(module, job));
    const std::vector<ReferenceTensor> &exact = reference.results;
    // The forward program that writes no tape is another program, so both are checked.
    std::vector<double> errors(exact.size());
    const std::vector<double> typical = typicalMagnitudes(exact, job.gradients().size());
    const auto compareFirst = [&](size_t count) -> Status {
      NF_ASSIGN(outputs, job.outputs());
      for (size_t i = 0; i < count; ++i)
        errors[i] = std::max(errors[i], errorOf(outputs[i].tensor, exact[i], typical[i]));
      return {};
    };
    NF_TRY(job.forward());
    NF_TRY(compareFirst(exact.size() - job.gradients().size()));
    if (job.hasBackward()) {
      NF_TRY(job.resetStates());
      NF_TRY(job.forwardAndBackward());
      NF_TRY(compareFirst(exact.size()));
    }
    const bool isTF32 = reference.hasF32Products && options.target.precision == Precision::TF32 &&
                        options.target.target != Target::CPU;
    NF_TRY(report(job, errors, isTF32 ? kTF32Bound : 0));
    NF_ASSIGN(function, module.source().function(calls().front().function));
    const bool isAsked = differences_.getNumOccurrences() > 0;
    if (job.hasBackward() && (isAsked ? differences_ : function->hasWrittenGradient))
      return compareWithDifferences(module.source(), job);
    return {};
  }

  static Status compareWithDifferences(const Source &source, const Job &job) {
    NF_ASSIGN(errors, errorsAgainstDifferences(source, job));
    std::vector<Finding> findings;
    for (auto [gradient, error] : llvm::zip_equal(job.gradients(), errors))
      findings.push_back({"grad." + gradient.name, "f64", error, kDifferenceBound});
    llvm::outs() << "\nAgainst finite differences:\n";
    return judge(findings, "finite differences");
  }

  Status report(const Job &job, std::span<const double> errors, double leastBound) const {
    NF_ASSIGN(outputs, job.outputs());
    std::vector<Finding> findings;
    for (auto [output, error] : llvm::zip_equal(outputs, errors))
      findings.push_back({output.name, output.tensor.str(), error,
                          tolerance_.getNumOccurrences() > 0
                              ? tolerance_
                              : std::max(boundFor(output.tensor.dtype), leastBound)});
    return judge(findings, "the reference");
  }

  cl::opt<bool> differences_{
      "finite-differences", own_,
      cl::desc("Also test the gradients against finite differences (default: if one is written)")};
  cl::opt<double> tolerance_{"tolerance", own_,
                             cl::desc("The largest error allowed (default: by element type)")};
};

} // namespace

std::unique_ptr<Command> makeCheckCommand() { return std::make_unique<CheckCommand>(); }

} // namespace nf::tool
