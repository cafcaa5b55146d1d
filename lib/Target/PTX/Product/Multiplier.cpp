#include "Multiplier.h"

using namespace mlir;

namespace nf::ptx {

Multiplier::Multiplier(KernelBuilder &b, const ProductSchedule &schedule, Type element,
                       int sliceBytes)
    : b_(b), schedule_(schedule), element_(element), feeds_(schedule.rhs.feeds),
      warpRows_(schedule.lhs.rows / schedule.rowWarps),
      warpColumns_(schedule.rhs.rows / schedule.columnWarps),
      warpDepth_(schedule.depth / schedule.depthWarps),
      sliceDepth_(sliceBytes / schedule.feedBytes), lane_(b.thread() % kWarpThreads) {
  Int warp = b.thread() / kWarpThreads;
  Int depthWarp = warp / (int64_t{schedule.rowWarps} * schedule.columnWarps) % schedule.depthWarps;
  firstRow_ = warp / schedule.columnWarps % schedule.rowWarps * warpRows_;
  firstColumn_ = warp % schedule.columnWarps * warpColumns_;
  firstDepth_ = depthWarp * warpDepth_;
  firstLayer_ = depthWarp * feeds_;
}

Values Multiplier::zeros() const {
  return Values(feeds_ * warpRows_ * warpColumns_ / kWarpThreads, b_.zero(sumTypeOf(element_)));
}

void depositFragments(KernelBuilder &b, ArrayRef<Value> sums, const SumTile &tile, Coordinate layer,
                      Coordinate row, Int column) {
  Int lane = b.thread() % kWarpThreads;
  Coordinate ownRow{row.base + lane / 4, row.shift}, ownColumn{column + lane % 4 * 2};
  for (size_t first = 0; first < sums.size(); first += 2) {
    int block = static_cast<int>(first / 2);
    tile.store(layer, ownRow + block % 2 * 8, ownColumn + block / 2 * 8,
               b.join(sums.slice(first, 2)));
  }
}

} // namespace nf::ptx
