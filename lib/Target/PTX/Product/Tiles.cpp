#include "Tiles.h"

#include <numeric>

using namespace mlir;

namespace nf::ptx {

Span Span::part(Int skipped, int most) const {
  return {first + skipped, (count - skipped).min(count.like(most))};
}

Value Step::holds(KernelBuilder &b, Coordinate depth) const {
  return b.both(exists, count ? depth < count : Value());
}

static Span spanOfTile(KernelBuilder &b, Int tile, int tileRows, const Size &rows, int cluster) {
  Int first = tile.wide() * tileRows;
  std::optional<int64_t> known = rows.constant();
  if (known && *known > 0 && *known % (int64_t{tileRows} * cluster) == 0)
    return {first, b.thread().like(tileRows)};
  return {first, (b.size(rows) - first).min(b.size(tileRows)).narrow()};
}

std::pair<Int, Int> rowAndColumnOf(KernelBuilder &b, Int number, const Size &rows,
                                   const Size &columns) {
  constexpr int64_t kBandRows = 8;
  Int top = number / (columns * kBandRows) * kBandRows, inBand = number % (columns * kBandRows);
  Value isWhole = top + (kBandRows - 1) < b.size(rows);
  Size rest = max(mod(rows, kBandRows), 1);
  auto pick = [&](Int whole, Int last) {
    return Int(b, b.select(isWhole, whole.value(), last.value()));
  };
  return {top + pick(inBand % kBandRows, inBand % rest), pick(inBand / kBandRows, inBand / rest)};
}

Tile::Tile(KernelBuilder &b, const kernel::Product &product, const ProductSchedule &schedule,
           Int number)
    : b_(b), schedule_(schedule), innerDepth_(product.depth.back()) {
  SmallVector<Int, 4> index = unflatten(number, {schedule.splits.value_or(1), schedule.batches,
                                                 schedule.lhs.tiles * schedule.rhs.tiles});
  share = schedule.splits ? index[0] : number.like(0);
  flatBatch = index[1];
  batch = unflatten(flatBatch, product.batch);
  auto [row, column] = rowAndColumnOf(b, index[2], schedule.lhs.tiles, schedule.rhs.tiles);
  rows = spanOfTile(b, row, schedule.lhs.rows, product.m, schedule.cluster);
  columns = spanOfTile(b, column, schedule.rhs.rows, product.n, 1);

  Size all = nf::product(schedule.steps), each = ceilDiv(all, schedule.splits.value_or(1));
  firstStep_ = (share * b.size(each).narrow()).min(b.size(all).narrow());
  steps = (b.size(all).narrow() - firstStep_).min(b.size(each).narrow());
}

Step Tile::step(Int number) const {
  Step step;
  llvm::append_range(step.index, unflatten(firstStep_ + number, schedule_.steps));
  step.index.back() = step.index.back().wide() * schedule_.depth;
  step.exists = number < steps;
  if (mod(innerDepth_, schedule_.depth) != 0)
    step.count = (b_.size(innerDepth_) - step.index.back()).min(b_.size(schedule_.depth)).narrow();
  return step;
}

Walk::Walk(const Gang &gang, int lines, int length, int lanes)
    : threadsPerLine(std::gcd(length / lanes, kWarpThreads)) {
  int linesAtOnce = gang.threads / threadsPerLine;
  Visit first{{gang.thread / threadsPerLine}, {gang.thread % threadsPerLine * lanes}};
  if (linesAtOnce > lines)
    isBusy = first.line.base < lines;
  for (int line = 0; line < lines; line += linesAtOnce)
    for (int start = 0; start < length; start += threadsPerLine * lanes)
      visits.push_back({first.line + line, first.start + start});
}

} // namespace nf::ptx
