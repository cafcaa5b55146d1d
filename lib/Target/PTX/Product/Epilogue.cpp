#include "Epilogue.h"

using namespace mlir;

namespace nf::ptx {

void Epilogue::run(const Gang &gang, const Tile &tile, const Patch &patch,
                   ReadSums readSums) const {
  int lanes = packing_.lanes, packsPerRow = patch.width / lanes;
  int rowsAtOnce = std::max(gang.threads * patch.packsInFlight / packsPerRow,
                            gang.threads / std::min(packsPerRow, kWarpThreads));
  rowsAtOnce = std::min(rowsAtOnce, patch.height);
  Walk walk(gang, rowsAtOnce, patch.width, lanes);
  SmallVector<Operation *> loads;
  for (kernel::LoadOp load : analysis_.nest().getOps<kernel::LoadOp>())
    if (!load.getMask() && !shares_)
      loads.push_back(load);

  auto takeRows = [&](Int first, const Values &) {
    std::vector<Pack> places;
    std::vector<Scope> scopes(walk.visits.size(), Scope(b_, analysis_, packing_));
    for (auto [visit, scope] : llvm::zip(walk.visits, scopes)) {
      Coordinate row{first + visit.line.base, visit.line.shift};
      Pack place{{.index = tile.batch, .shift = visit.start.shift, .rowShift = row.shift}, lanes};
      place.index.append({patch.rows.first + row.base, patch.columns.first + visit.start.base});
      place.mask = b_.both(row < patch.rows.count, visit.start < patch.columns.count);
      // A thread's later rows exist only if its first does, so they can share a bias with it.
      size_t perRow = packsPerRow / walk.threadsPerLine;
      for (Operation *load : loads)
        if (Value result = load->getResult(0); places.size() >= perRow && rowStrideOf(load) == 0)
          scope.define(result, scopes[places.size() % perRow][result]);
      scope.computePack(loads, place);
      places.push_back(place);
    }
    for (auto [visit, scope, place] : llvm::zip(walk.visits, scopes, places)) {
      // A thread with no row of its own reads another's.
      Int row = first + (walk.isBusy ? visit.line.base % rowsAtOnce : visit.line.base);
      Values sums = readSums({row, visit.line.shift}, visit.start, place);
      if (shares_)
        shares_->storeSums(tile, place, sums);
      else
        finishPack(scope, place, sums);
    }
    return Values();
  };
  Int count = patch.rows.count;
  b_.loop(count.like(0), count, count.like(rowsAtOnce), {}, takeRows);
}

void Epilogue::finishPack(Scope &scope, const Pack &place, ArrayRef<Value> sums) const {
  kernel::NestOp nest = analysis_.nest();
  SmallVector<Operation *> ops;
  for (Operation &op : *nest.getBody()) {
    if (auto sum = dyn_cast<kernel::SumOp>(op))
      scope.define(sum, sums[sum.getIndex()]);
    else if (op.getNumResults() == 1)
      ops.push_back(&op);
  }
  scope.computePack(ops, place);
  for (kernel::StoreOp store : nest.getOps<kernel::StoreOp>()) {
    Access access(b_, store, packing_);
    if (isOfBits(store))
      access.storeBits(place, scope[store.getValue()]);
    else
      access.store(place, scope[store.getValue()]);
  }
}

} // namespace nf::ptx
