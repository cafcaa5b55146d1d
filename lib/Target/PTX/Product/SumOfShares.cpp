// The second kernel of a product whose depth is split among blocks.
#include "Epilogue.h"
#include "Operand.h"
#include "ProductKernels.h"

using namespace mlir;

namespace nf::ptx {

Size emitSumOfShares(KernelBuilder &b, const kernel::Product &product,
                     const ProductSchedule &schedule, const Shares &shares) {
  // A tile with one pack for each thread, and at least a word of a mask in each row.
  constexpr int kWidth = 32;
  ProductSchedule small = schedule;
  small.splits.reset();
  small.cluster = 1;
  small.rhs.rows = kWidth;
  small.lhs.rows = kMapThreads * schedule.epilogue.lanes / kWidth;
  small.lhs.tiles = ceilDiv(max(product.m, 1), small.lhs.rows);
  small.rhs.tiles = ceilDiv(max(product.n, 1), kWidth);

  Tile tile(b, product, small, b.block());
  Gang block{kMapThreads, b.thread(), [&b] { b.barrier(); }};
  Epilogue(b, product, schedule.epilogue, /*shares=*/nullptr)
      .run(block, tile, {tile.rows, tile.columns, small.lhs.rows, kWidth, /*packsInFlight=*/1},
           [&](Coordinate, Coordinate, const Pack &place) { return shares.addSums(tile, place); });

  for (Side side : {Side::Left, Side::Right}) {
    kernel::NestAnalysis analysis(side == Side::Left ? product.lhs : product.rhs);
    if (analysis.rowEffects().empty())
      continue;
    Pack row = storedRowOf(b, tile, side, b.thread());
    storeRow(b, analysis, row, shares.combineTotals(side, tile, row));
  }
  return small.tiles();
}

} // namespace nf::ptx
