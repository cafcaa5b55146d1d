// Two right programs can be far apart: where terms cancel, or where a rounding decides a tie or a
// kink. So an element that differs is only a suspect, until the f64 reference and the host's own
// results for slightly different inputs have shown that it is well determined.
#include "Verdict.h"

#include "Elements.h"

#include "normfuse/Runtime/Latch.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace nf::guard {
namespace {

/// Well above the error of sums in f32, and well below the tolerance.
constexpr double kLeastNudge = 0x1p-14;
/// Each is tried in both directions, one of which crosses any kink that is near.
constexpr unsigned kNudges = 8;
/// How many roundings, or times the spread of the host's own results, a right kernel may be off.
constexpr double kMargin = 8;

/// Of the narrowest float below f32 that the program stores or computes with; else 0.
double roundingOf(const Program &program) {
  auto has = [&](DType type, std::string_view inPTX) {
    return std::ranges::count(program.operands, type, &Operand::dtype) != 0 ||
           program.code.find(inPTX) != std::string::npos;
  };
  if (has(DType::BF16, ".bf16"))
    return 0x1p-8;
  return has(DType::F16, ".f16") || program.code.find(".tf32") != std::string::npos ? 0x1p-11 : 0;
}

double rootMeanSquareOfFinite(const TensorView &view) {
  double squares = 0;
  const int64_t count = view.elementCount();
  for (int64_t element = 0; element < count; ++element)
    if (const double value = valueOf(view, element); std::isfinite(value))
      squares += value * value;
  return count == 0 ? 0 : std::sqrt(squares / static_cast<double>(count));
}

/// The elements of one tensor that nothing has cleared yet.
class Suspects {
public:
  Suspects(const TensorView &got, const TensorView &want, double rounding)
      : got_(got), want_(want), rounding_(rounding),
        typical_(rounding == 0 ? 0 : rootMeanSquareOfFinite(want)) {
    for (int64_t element = 0, count = got.elementCount(); element < count; ++element)
      if (!isClose(valueOf(got, element), valueOf(want, element)))
        elements_.push_back(element);
  }

  bool isEmpty() const { return elements_.empty(); }
  std::optional<std::string> describeMistake(std::string_view name) const {
    for (int64_t element : elements_)
      if (!doubtful_.contains(element))
        return describeDifference(name, got_, want_, element);
    return std::nullopt;
  }

  /// `otherAt` gives values that are as right as the host's.
  template <typename OtherAt>
  void clearBy(OtherAt otherAt) {
    std::erase_if(elements_, [&](int64_t element) {
      const double got = valueOf(got_, element), want = valueOf(want_, element);
      const double other = roundTo(want_.dtype, otherAt(element));
      if (std::isfinite(other) != std::isfinite(want))
        doubtful_.insert(element);
      return isClose(got, other) || (std::isfinite(want) && std::isfinite(other) &&
                                     std::abs(got - want) <= kMargin * std::abs(other - want));
    });
  }

private:
  bool isClose(double got, double want) const {
    if (agrees(got, want))
      return true;
    if (!std::isfinite(got) || !std::isfinite(want))
      return false;
    if (std::abs(got - want) <= kMargin * rounding_ * (std::abs(want) + typical_))
      return true;
    const double between = roundTo(want_.dtype, (got + want) / 2);
    return isQuantised(want_.dtype) && (between == got || between == want);
  }

  TensorView got_, want_;
  double rounding_, typical_;
  std::vector<int64_t> elements_;
  std::unordered_set<int64_t> doubtful_;
};

} // namespace

Verdict judge(const HostCall &call, const HostCall::Outcome &got, const HostCall::Outcome &wanted) {
  const double rounding = std::max(roundingOf(call.plan().variant().program),
                                   roundingOf(call.forward().variant().program));
  std::vector<Suspects> suspects;
  suspects.reserve(got.size());
  for (size_t i = 0; i < got.size(); ++i)
    suspects.emplace_back(got[i], wanted[i], rounding);
  auto isCleared = [&] { return std::ranges::all_of(suspects, &Suspects::isEmpty); };
  if (isCleared())
    return {};

  for (size_t i = 0; const std::vector<double> &exact : call.runReference())
    suspects[i++].clearBy([&](int64_t element) { return exact[element]; });
  auto clearByRun = [&](Nudge nudge) {
    const Result<HostCall::Outcome> other = call.run(nudge);
    for (size_t i = 0; other && i < suspects.size(); ++i)
      suspects[i].clearBy([&](int64_t element) { return valueOf((*other)[i], element); });
  };
  const double size = std::max(kLeastNudge, 2 * rounding);
  for (unsigned round = 0; round < 2 * kNudges && !isCleared(); ++round)
    clearByRun({round % 2 == 0 ? size : -size, round / 2});
  if (!isCleared())
    clearByRun({.flushes = true});
  for (size_t i = 0; i < suspects.size(); ++i)
    if (std::optional<std::string> mistake = suspects[i].describeMistake(call.targets()[i].name))
      return {std::move(mistake)};
  return {.isInDoubt = !isCleared()};
}

} // namespace nf::guard
