#include "Epilogue.h"

#include "../Bits.h"
#include "Operand.h"

using namespace mlir;

namespace nf::cpu {

static Place placeOf(Place batch, Int row, Int column) {
  batch.append({row, column});
  return batch;
}

static void emitPack(KernelBuilder &b, const ProductSchedule &schedule, Scope scope,
                     const Pack &pack, const Matrix &sums) {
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
  b.when(columns.begin < columns.end, [&] {
    b.forEach(rows, b.size(1), [&](Int row) {
      Scope scope(b, schedule.epilogue);
      scope.computeRun(placeOf(batch, row, b.size(0)));
      auto emitAt = [&](Int column, Int count) {
        emitPack(b, schedule, scope, {placeOf(batch, row, column), column, lanes, count},
                 sums.from(row - rows.begin, column - columns.begin));
      };
      Int split = columns.end - (columns.length() & (lanes - 1));
      b.forEach({columns.begin, split}, b.size(lanes),
                [&](Int column) { emitAt(column, b.size(lanes)); });
      if (Size tail = mod(schedule.product.n, lanes); tail != 0)
        b.when(split < columns.end, [&] { emitAt(split, b.size(tail)); });
    });
  });
}

void prefetchEpilogue(KernelBuilder &b, const ProductSchedule &schedule, const Place &batch,
                      Range rows, Int column) {
  b.forEach(rows, b.size(1), [&](Int row) {
    prefetchRun(b, schedule.epilogue, placeOf(batch, row, column), batch.size(),
                schedule.tileColumns());
  });
}

} // namespace nf::cpu
