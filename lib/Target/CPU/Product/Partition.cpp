#include "Partition.h"

#include "../Division.h"

namespace nf::cpu {
namespace {

/// Reading an element of an operand takes as long as this many multiplications.
constexpr int64_t kCostOfReading = 8;
/// With so many matrices for each thread, it matters little that some get one more.
constexpr int64_t kMatricesPerThread = 4;
/// A result this small has too few tiles for many threads, and this depth pays for a second kernel.
constexpr int64_t kSmallResult = int64_t{256} * 256, kLongDepth = 4096;
constexpr int64_t kLeastSharedBlocks = 4, kFewColumns = 128;
constexpr int64_t kMostSharesOfShortSide = 8;

/// 1 or 0.
Size divides(const Size &divisor, const Size &value) { return 1 - min(mod(value, divisor), 1); }
Size either(const Size &flag, const Size &ifSet, const Size &otherwise) {
  return max(flag * ifSet, (1 - flag) * otherwise);
}

bool splitsDepth(const ProductSchedule &schedule, SizeFacts &facts, const Overrides &overrides) {
  const kernel::Product &product = schedule.product;
  if (overrides.splitDepth == 0 || product.batchCount() != 1 || !schedule.left.passes.empty() ||
      !schedule.right.passes.empty())
    return false;
  // Each of these must be at most its limit. A constant answers for free, so those go first.
  llvm::SmallVector<std::pair<Size, int64_t>> limits{{product.n, schedule.regionColumns},
                                                     {product.m, schedule.regionRows}};
  if (!overrides.splitDepth) {
    int64_t longDepth =
        std::max(kLongDepth, kLeastSharedBlocks * schedule.blockSteps * schedule.depthPerStep());
    limits.insert(limits.begin(),
                  {{-product.k(), -longDepth}, {product.m * product.n, kSmallResult}});
    // With few rows, tasks that share the columns repeat next to no packing.
    if (schedule.method != Method::Packed)
      limits.emplace_back(product.n, kFewColumns);
  }
  auto mayHold = [](const auto &limit) {
    return limit.first.constant().value_or(limit.second) <= limit.second;
  };
  auto holds = [&](const auto &limit) { return facts.isAtMost(limit.first, limit.second); };
  return llvm::all_of(limits, mayHold) && llvm::all_of(limits, holds);
}

/// The power of two that divides `shares` and leaves each share nearest to a square, since a task
/// packs as much as the sides of its share are long.
Size sharesOfShortSide(const Size &shares, const Size &shortSide, const Size &longSide) {
  Size chosen = 1;
  for (int64_t count = 2; count <= kMostSharesOfShortSide; count *= 2)
    chosen += count / 2 *
              min(divides(count, shares),
                  isAtLeast(2 * shares * shortSide, count * count * longSide + 1));
  return chosen;
}

} // namespace

Partition choosePartition(const ProductSchedule &schedule, SizeFacts &facts,
                          const Overrides &overrides) {
  const kernel::Product &product = schedule.product;
  Size work = product.batchCount() * (product.m + kCostOfReading) * (product.n + kCostOfReading) *
              (product.k() * schedule.feeds() + costOf(schedule.epilogue));
  Size threads = threadsFor(work, overrides);
  if (splitsDepth(schedule, facts, overrides))
    return {.threads = min(threads, schedule.depthBlocks()), .splitsDepth = true};

  Size shares = threads;
  if (Size matrices = max(product.batchCount(), 1); matrices != 1) {
    Size fewest = ceilDiv(threads, matrices);
    Size isEven =
        max(divides(threads, fewest * matrices), isAtLeast(matrices, kMatricesPerThread * threads));
    shares = max(fewest, (1 - isEven) * threads);
  }
  if (schedule.method != Method::Packed)
    return {threads, 1, shares};

  Size isTall = isAtLeast(product.m, max(product.n, 1));
  Size few = sharesOfShortSide(shares, min(product.m, product.n), max(product.m, product.n));
  Size many = floorDiv(shares, few);
  Partition partition{threads, either(isTall, many, few), either(isTall, few, many)};
  // With many batch axes, the formula can outgrow a Size.
  if (!partition.rowShares.isValid() || !partition.columnShares.isValid())
    return {threads, shares, 1};
  return partition;
}

} // namespace nf::cpu
