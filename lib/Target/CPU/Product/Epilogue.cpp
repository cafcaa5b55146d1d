#include "Epilogue.h"

#include "../Bits.h"
#include "../Scope.h"

using namespace mlir;

namespace nf::cpu {

static Place placeOf(Place batch, Int row, Int column) {
  batch.append({row, column});
  return batch;
}

static void emitPack(KernelBuilder &b, const ProductSchedule &schedule, const Pack &pack,
                     const Matrix &sums) {
  Scope scope(b, schedule.epilogue);
  scope.computeRun(pack.place);
  kernel::NestOp nest = schedule.epilogue.nest();
  for (auto op : nest.getOps<kernel::SumOp>()) {
    auto feed = static_cast<int64_t>(op.getIndex());
    scope.define(op, b.load(VectorType::get(pack.lanes, schedule.word),
                            sums.at(0, feed * schedule.blockColumns)));
  }
  scope.computePack(pack);
  for (auto op : nest.getOps<kernel::StoreOp>()) {
    Value vector = b.spread(scope[op.getValue()], pack.lanes);
    if (isBitAccess(op))
      storeBits(b, op, pack, vector);
    else
      Access(b, pointerTo(b, op, op.getBuffer(), pack.place), op.getValue().getType(),
             op.getStrides().back(), pack)
          .store(vector);
  }
}

void emitEpilogue(KernelBuilder &b, const ProductSchedule &schedule, const Place &batch, Range rows,
                  Range columns, const Matrix &sums) {
  int lanes = schedule.epilogueLanes;
  auto emitColumn = [&](Int column, Int count) {
    b.forEach(rows, b.size(1), [&](Int row) {
      Pack pack{placeOf(batch, row, column), column, lanes, count};
      emitPack(b, schedule, pack, sums.from(row - rows.begin, column - columns.begin));
    });
  };
  Int split = columns.end - (columns.length() & (lanes - 1));
  b.forEach({columns.begin, split}, b.size(lanes),
            [&](Int column) { emitColumn(column, b.size(lanes)); });
  if (Size tail = mod(schedule.product.n, lanes); tail != 0)
    b.when(split < columns.end, [&] { emitColumn(split, b.size(tail)); });
}

void announceEpilogue(const Lookahead &lookahead, const ProductSchedule &schedule,
                      const Place &batch, Range rows, Range columns) {
  lookahead.add(schedule.epilogue, placeOf(batch, rows.begin, columns.begin), batch.size(),
                rows.length(), columns.length());
}

} // namespace nf::cpu
