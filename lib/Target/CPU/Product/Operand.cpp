#include "Operand.h"

#include "../Combine.h"
#include "../Halves.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace nf::cpu {

Operand::Operand(KernelBuilder &b, const ProductSchedule &schedule, const OperandSchedule &own,
                 const Workspace &workspace, Place batch, Range rows)
    : b_(b), schedule_(schedule), own_(own), workspace_(workspace), batch_(std::move(batch)),
      rows_(rows) {}

int64_t Operand::packLength() const {
  return schedule_.lanes * (own_.runsAlongDepth() ? schedule_.depthPerStep() : 1);
}

Operand::Line Operand::line(const Depth &depth, Int index) const {
  Line line;
  auto addRun = [&](Int row, Int inner, Value exists) {
    Line::Run run{Scope(b_, own_.nest), batch_, exists};
    run.place.push_back(row);
    llvm::append_range(run.place, depth.outer);
    run.place.push_back(inner);
    if (own_.runsAlongDepth())
      for (kernel::ReduceOp op : complete_)
        run.scope.define(op, resultOf(op, row, op.getType()));
    run.scope.computeRun(run.place);
    line.runs.push_back(std::move(run));
  };
  if (own_.runsAlongDepth()) {
    addRun(index, b_.size(0), {});
    return line;
  }
  addRun(b_.size(0), index, {});
  if (schedule_.depthPerStep() == 2 && mod(schedule_.innerDepth(), 2) == 0)
    addRun(b_.size(0), index + 1, {});
  else if (schedule_.depthPerStep() == 2)
    addRun(b_.size(0), (index + 1).min(depth.inner.end - 1), index + 1 < depth.inner.end);
  return line;
}

Values Operand::words(const Line &line, Int first, Int count, Visit visit) const {
  SmallVector<Values, 2> runsOfFeeds(own_.feeds.size());
  for (const Line::Run &run : line.runs) {
    Pack pack{run.place, first, static_cast<int>(packLength()), count};
    pack.place[own_.nest.runAxis()] = first;
    Scope scope = run.scope;
    if (!own_.runsAlongDepth())
      for (kernel::ReduceOp op : complete_)
        scope.define(op, resultOf(op, first, VectorType::get(pack.lanes, op.getType())));
    scope.computePack(pack);

    Value mask = pack.isFull() ? Value() : pack.laneMask(b_);
    if (run.exists)
      mask = mask ? b_.both(mask, b_.spread(run.exists, pack.lanes)) : run.exists;
    if (visit)
      visit(scope, mask);
    for (auto [runs, feed] : llvm::zip(runsOfFeeds, own_.feeds)) {
      Value value = scope[feed->getOperand(0)];
      if (!value)
        continue;
      value = b_.spread(value, pack.lanes);
      runs.push_back(mask ? b_.select(mask, value, b_.zero(value.getType())) : value);
    }
  }
  return llvm::map_to_vector(
      runsOfFeeds, [&](const Values &runs) { return runs.empty() ? Value() : toWords(runs); });
}

Value Operand::toWords(ArrayRef<Value> runs) const {
  if (schedule_.depthPerStep() == 1)
    return convertFloat(b_, runs[0], schedule_.product.feedType(), schedule_.word);
  Value pairs = runs[0];
  if (runs.size() == 2) {
    SmallVector<int64_t> picks;
    for (int64_t lane = 0; lane < schedule_.lanes; ++lane)
      picks.append({lane, schedule_.lanes + lane});
    pairs = vector::ShuffleOp::create(b_, runs[0], runs[1], picks);
  }
  return vector::BitCastOp::create(b_, VectorType::get(schedule_.lanes, schedule_.word), pairs);
}

size_t Operand::lineAxis() const {
  return batch_.size() + (own_.runsAlongDepth() ? 0 : schedule_.product.depth.size());
}

void Operand::prefetch(const Line &line, Int first, int64_t lines) const {
  if (!schedule_.prefetches)
    return;
  auto fetchPack = [&](Value pointer, int64_t bytes, const Size &) {
    for (int64_t offset = 0; offset < packLength() * bytes; offset += kCacheLineBytes)
      b_.prefetch(b_.advance(pointer, b_.getI8Type(), b_.size(offset)));
  };
  for (const Line::Run &run : line.runs) {
    Place place = run.place;
    place[own_.nest.runAxis()] = first;
    place[lineAxis()] = place[lineAxis()] + lines * std::ssize(line.runs);
    forEachDenseTensor(b_, own_.nest, place, lineAxis(), fetchPack);
  }
}

void Operand::announce(const Lookahead &lookahead, Range rows, const Place &outer, Range inner,
                       Int share, Int shares) const {
  Range lines = own_.runsAlongDepth() ? rows : inner, run = own_.runsAlongDepth() ? inner : rows;
  Int each = (lines.length().max(b_.size(0)) + shares - 1) / shares;
  Int first = lines.begin + share * each;
  Place place = batch_;
  place.push_back(rows.begin);
  llvm::append_range(place, outer);
  place.push_back(inner.begin);
  place[lineAxis()] = first;
  lookahead.add(own_.nest, place, lineAxis(), each.min(lines.end - first), run.length());
}

Value Operand::partials(kernel::ReduceOp op, Int row) const {
  return workspace_.partials(op, row - rows_.begin);
}

Value Operand::resultOf(kernel::ReduceOp op, Int row, Type type) const {
  Value total =
      b_.load(withElements(type, b_.getF64Type()), workspace_.totals(op, row - rows_.begin));
  return b_.convert(total, op.getType());
}

void Operand::clearReductions() const {
  for (auto op : own_.nest.nest().getOps<kernel::ReduceOp>())
    b_.forEach(rows_.length(), schedule_.lanes, [&](Int row) {
      auto none = [&](Type element) {
        return identity(b_, op.getKind(), VectorType::get(schedule_.lanes, element));
      };
      b_.store(none(op.getType()), workspace_.partials(op, row));
      b_.store(none(b_.getF64Type()), workspace_.totals(op, row));
    });
}

// A vector may reach past `rows`, where the partial results are identities.
void Operand::settle(ArrayRef<kernel::ReduceOp> reductions, Range rows) const {
  for (kernel::ReduceOp op : reductions)
    b_.forEach(rows, b_.size(schedule_.lanes), [&](Int row) {
      Type type = VectorType::get(schedule_.lanes, op.getType());
      Value totals = workspace_.totals(op, row - rows_.begin);
      Value block = b_.convert(b_.load(type, partials(op, row)), b_.getF64Type());
      b_.store(merge(b_, op.getKind(), b_.load(block.getType(), totals), block), totals);
      b_.store(identity(b_, op.getKind(), type), partials(op, row));
    });
}

void Operand::markComplete(ArrayRef<kernel::ReduceOp> reductions) {
  llvm::append_range(complete_, reductions);
}

void Operand::addTotals(const Workspace &other) const {
  Type type = VectorType::get(schedule_.lanes, b_.getF64Type());
  for (kernel::ReduceOp op : own_.riders)
    b_.forEach(rows_.length(), schedule_.lanes, [&](Int row) {
      Value totals = workspace_.totals(op, row);
      b_.store(merge(b_, op.getKind(), b_.load(type, totals), b_.load(type, other.totals(op, row))),
               totals);
    });
}

void Operand::storeRows() const {
  if (own_.nest.rowEffects().empty())
    return;
  b_.forEach(rows_, b_.size(1), [&](Int row) {
    Scope scope(b_, own_.nest);
    Place place = batch_;
    place.push_back(row);
    for (auto op : own_.nest.nest().getOps<kernel::ReduceOp>())
      scope.define(op, resultOf(op, row, op.getType()));
    scope.computeRow(place);
    for (auto op : own_.nest.nest().getOps<kernel::StoreOp>()) {
      Int repeats = b_.size(0);
      for (auto [index, stride] : llvm::zip(place, op.getStrides()))
        if (stride == 0)
          repeats = repeats | index;
      b_.when(repeats.isZero(),
              [&] { b_.store(scope[op.getValue()], pointerTo(b_, op, op.getBuffer(), place)); });
    }
  });
}

} // namespace nf::cpu
