#include "Comparison.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace nf::cuda {
namespace {

using Bytes = std::span<const std::byte>;

bool isMask(const WrittenBuffer &buffer) { return buffer.isBitMask || buffer.dtype == DType::Bool; }

/// A sum near a threshold can fall on either side of it.
Verdict compareMasks(const WrittenBuffer &buffer, Bytes before, Bytes expected, Bytes actual) {
  size_t differing = 0, values = expected.size() * (buffer.isBitMask ? 8 : 1);
  bool isNews = false;
  for (size_t i = 0; i < expected.size(); ++i) {
    differing += std::popcount(std::to_integer<uint8_t>(expected[i] ^ actual[i]));
    isNews |= expected[i] != before[i] && expected[i] != std::byte{0};
  }
  if (differing > 2 + values / 1024)
    return Verdict::Differ;
  return isNews ? Verdict::Agree : Verdict::Unproven;
}

/// The root mean square of the finite values that were changed to something other than zero.
double sizeOfNews(DType dtype, Bytes before, Bytes after) {
  double squares = 0, count = 0;
  for (size_t at = 0, width = byteWidth(dtype); at < after.size(); at += width) {
    double value = loadElement(dtype, &after[at]);
    if (std::isfinite(value) && value != 0 && value != loadElement(dtype, &before[at])) {
      squares += value * value;
      ++count;
    }
  }
  return count == 0 ? 0 : std::sqrt(squares / count);
}

bool isClose(DType dtype, double expected, double actual, double typical) {
  if (dtype == DType::F16) {
    // The rounding that differs may be the one that overflows.
    constexpr double kLargest = 65504;
    expected = std::clamp(expected, -kLargest, kLargest);
    actual = std::clamp(actual, -kLargest, kLargest);
  }
  if (!std::isfinite(expected) || !std::isfinite(actual))
    return expected == actual || (std::isnan(expected) && std::isnan(actual));
  // A sum's error goes with its terms, however far they cancel. This allows for tf32 factors and
  // for a rounding inside an epilogue; a misplaced element is wrong by a typical value.
  double tolerance = dtype == DType::BF16 ? 0x1p-6 : 0x1p-8;
  if (std::abs(expected - actual) <= tolerance * (std::abs(expected) + typical))
    return true;
  double between = roundTo(dtype, (expected + actual) / 2);
  return between == expected || between == actual;
}

Verdict compareNumbers(DType dtype, Bytes before, Bytes expected, Bytes actual) {
  // Some rows can be far larger than most, as the first of a causal attention are.
  constexpr size_t kNeighbours = 64;
  const size_t width = byteWidth(dtype);
  const double overall = sizeOfNews(dtype, before, expected);
  for (size_t first = 0; first < expected.size(); first += kNeighbours * width) {
    size_t bytes = std::min(kNeighbours * width, expected.size() - first);
    double typical = std::max(
        overall, sizeOfNews(dtype, before.subspan(first, bytes), expected.subspan(first, bytes)));
    for (size_t at = first; at < first + bytes; at += width)
      if (!isClose(dtype, loadElement(dtype, &expected[at]), loadElement(dtype, &actual[at]),
                   typical))
        return Verdict::Differ;
  }
  return overall != 0 ? Verdict::Agree : Verdict::Unproven;
}

} // namespace

Verdict compare(std::span<const WrittenBuffer> buffers, const Snapshot &before,
                const Snapshot &expected, const Snapshot &actual) {
  // A mask can have ones where every product is zero, so it is evidence only for want of numbers.
  bool hasOnlyMasks = std::ranges::all_of(buffers, isMask);
  Verdict overall = Verdict::Unproven;
  for (size_t i = 0; i < buffers.size(); ++i) {
    Verdict verdict = isMask(buffers[i])
                          ? compareMasks(buffers[i], before[i], expected[i], actual[i])
                          : compareNumbers(buffers[i].dtype, before[i], expected[i], actual[i]);
    if (verdict == Verdict::Differ)
      return verdict;
    if (verdict == Verdict::Agree && (hasOnlyMasks || !isMask(buffers[i])))
      overall = verdict;
  }
  return overall;
}

} // namespace nf::cuda
