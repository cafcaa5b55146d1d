#include "Shares.h"

#include "Multiplier.h"
#include "Operand.h"

using namespace mlir;

namespace nf::ptx {

static Size rowsOf(const kernel::Product &product, Side side) {
  return side == Side::Left ? product.m : product.n;
}

ShareBuffers::ShareBuffers(kernel::LaunchOp launch, const kernel::Product &product, Size count)
    : count(std::move(count)) {
  auto allocate = [&](Type type, const Size &each) {
    return all.emplace_back(
        allocateScratch(launch, type, this->count * product.batchCount() * each));
  };
  for (size_t feed = 0; feed < product.rhsFeeds.size(); ++feed)
    sums.push_back(allocate(sumTypeOf(product.feedType()), product.m * product.n));
  for (Side side : {Side::Left, Side::Right}) {
    kernel::NestAnalysis analysis(side == Side::Left ? product.lhs : product.rhs);
    auto index = static_cast<size_t>(side);
    reductions[index] = reductionsOf(analysis);
    for (kernel::ReduceOp reduce : reductions[index])
      totals[index].push_back(allocate(reduce.getType(), rowsOf(product, side)));
  }
}

Shares::Position Shares::positionOfSum(const Tile &tile, const Pack &place) const {
  Int row = tile.flatBatch * b_.size(product_.m) + place.index[tile.batch.size()] + place.rowShift;
  return {row * b_.size(product_.n) + place.index.back() + place.shift,
          product_.batchCount() * product_.m * product_.n};
}

Shares::Position Shares::positionOfTotal(Side side, const Tile &tile, const Pack &row) const {
  Size rows = rowsOf(product_, side);
  return {tile.flatBatch * b_.size(rows) + row.index.back(), product_.batchCount() * rows};
}

Value Shares::pointer(Value buffer, Int share, const Position &position) const {
  return b_.advance(b_.argument(buffer), kernel::elementTypeOf(buffer),
                    share * b_.size(position.pitch) + position.offset);
}

void Shares::storeSums(const Tile &tile, const Pack &place, ArrayRef<Value> sums) const {
  Position position = positionOfSum(tile, place);
  b_.when(place.mask, [&] {
    for (auto [buffer, sum] : llvm::zip_equal(buffers_.sums, sums))
      b_.store(sum, pointer(buffer, tile.share, position));
  });
}

void Shares::storeTotals(Side side, const Tile &tile, const Pack &row,
                         ArrayRef<Value> totals) const {
  Position position = positionOfTotal(side, tile, row);
  b_.when(row.mask, [&] {
    for (auto [buffer, total] : llvm::zip_equal(buffers_.totals[static_cast<size_t>(side)], totals))
      b_.store(total, pointer(buffer, tile.share, position));
  });
}

Value Shares::combine(ReduceKind kind, Value buffer, const Position &position,
                      const Pack &place) const {
  constexpr int kLoadsInFlight = 4;
  Type type = VectorType::get(place.lanes, kernel::elementTypeOf(buffer));
  Int none = b_.thread().like(0);
  Int count(b_, b_.select(place.mask, b_.size(buffers_.count).narrow().value(), none.value()));
  auto takeShares = [&](Int first, Values total) {
    Values parts;
    for (int turn = 0; turn < kLoadsInFlight; ++turn) {
      Value address = pointer(buffer, first + turn, position);
      llvm::append_range(parts, b_.whenOrZeros(first + turn < count, [&] {
        return Values{b_.load(type, address, KernelBuilder::Read::Constant)};
      }));
    }
    for (int turn = 0; turn < kLoadsInFlight; ++turn)
      total[0] = b_.select(first + turn < count, b_.combine(kind, total[0], parts[turn]), total[0]);
    return total;
  };
  return b_.loop(none, count, none.like(kLoadsInFlight), b_.identity(kind, type), takeShares)[0];
}

Values Shares::addSums(const Tile &tile, const Pack &place) const {
  return llvm::map_to_vector(buffers_.sums, [&](Value buffer) {
    return combine(ReduceKind::Sum, buffer, positionOfSum(tile, place), place);
  });
}

Values Shares::combineTotals(Side side, const Tile &tile, const Pack &row) const {
  auto index = static_cast<size_t>(side);
  Values totals;
  for (size_t number = 0; number < buffers_.totals[index].size(); ++number) {
    kernel::ReduceOp reduce = buffers_.reductions[index][number];
    Value total = combine(reduce.getKind(), buffers_.totals[index][number],
                          positionOfTotal(side, tile, row), row);
    totals.push_back(b_.lane(total, 0));
  }
  return totals;
}

} // namespace nf::ptx
