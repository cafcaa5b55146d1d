#include "Outputs.h"

#include "../Combine.h"
#include "../Scope.h"
#include "Middle.h"
#include "Vectors.h"

using namespace mlir;

namespace nf::cpu {

static void finishRow(const Scratch &scratch, size_t output, const Place &place, Int row) {
  KernelBuilder &b = scratch.b;
  const ChainSchedule &schedule = scratch.schedule;
  const Nest &epilogue = schedule.epilogues[output];
  kernel::NestOp nest = epilogue.nest();
  Scope ofRow(b, epilogue);
  for (auto op : nest.getOps<kernel::StatisticOp>()) {
    Statistic which = op.getKind() == ReduceKind::Max ? Statistic::Largest : Statistic::Total;
    ofRow.define(op, b.convert(b.load(schedule.word, scratch.statistic(which, row)), op.getType()));
  }
  ofRow.computeRun(place);
  auto isOfRow = [&](kernel::StoreOp op) {
    return op.getStrides().back() == 0 && ofRow[op.getValue()];
  };

  Matrix sums = scratch.sums(output, row);
  int64_t width = widthOf(schedule.chain.outputs[output].matrix);
  forEachPiece(b, width, int64_t{2} * schedule.lanes, [&](Int column, int64_t count) {
    Pack pack{place, column, static_cast<int>(llvm::alignTo(count, schedule.lanes)), b.size(count)};
    pack.place.push_back(column);
    Scope scope = ofRow;
    for (auto op : nest.getOps<kernel::SumOp>())
      scope.define(op,
                   b.load(VectorType::get(pack.lanes, schedule.word), sums.at(b.size(0), column)));
    scope.computePack(pack);
    for (auto op : nest.getOps<kernel::StoreOp>())
      if (!isOfRow(op))
        Access(b, pointerTo(b, op, op.getBuffer(), pack.place), op.getValue().getType(),
               op.getStrides().back(), pack)
            .store(b.spread(scope[op.getValue()], pack.lanes));
  });
  for (auto op : nest.getOps<kernel::StoreOp>())
    if (isOfRow(op))
      b.store(ofRow[op.getValue()], pointerTo(b, op, op.getBuffer(), place));
}

void finishOutput(const Scratch &scratch, size_t output, const Place &first, Int row, Int count) {
  scratch.b.forEach(count, 1, [&](Int member) {
    Place place = first;
    place.back() = first.back() + member;
    finishRow(scratch, output, place, row + member);
  });
}

void addShare(const Scratch &scratch, const Scratch &later, size_t output, Int row) {
  KernelBuilder &b = scratch.b;
  const ChainSchedule &schedule = scratch.schedule;
  Real ownFactor(b, b.real(schedule.word, 1)), laterFactor = ownFactor;
  if (schedule.chain.weight) {
    auto read = [&](const Scratch &from, Statistic which) {
      return Real(b, b.load(schedule.word, from.statistic(which, row)));
    };
    Real own = read(scratch, Statistic::Largest), other = read(later, Statistic::Largest);
    Value largest = merge(b, ReduceKind::Max, own, other);
    ownFactor = {b, weigh(b, own, largest)};
    laterFactor = {b, weigh(b, other, largest)};
    b.store(largest, scratch.statistic(Statistic::Largest, row));
    b.store(read(scratch, Statistic::Total)
                .times(ownFactor, read(later, Statistic::Total) * laterFactor),
            scratch.statistic(Statistic::Total, row));
  }
  b.forEach(
      b.size(widthOf(schedule.chain.outputs[output].matrix)), schedule.lanes, [&](Int column) {
        auto at = [&](const Scratch &in) { return in.sums(output, row).at(b.size(0), column); };
        Real own(b, b.load(scratch.vectorType(), at(scratch))),
            other(b, b.load(scratch.vectorType(), at(later)));
        b.store(
            own.times(ownFactor.spread(schedule.lanes), other * laterFactor.spread(schedule.lanes)),
            at(scratch));
      });
}

} // namespace nf::cpu
