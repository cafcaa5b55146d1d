#include "Operand.h"

#include "BitSelect.h"
#include "Instructions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace nf::ptx {

static Walk walkOf(const Gang &gang, const OperandSchedule &operand, int depth) {
  const Packing &packing = operand.packing;
  return packing.isAcrossRows ? Walk(gang, depth, operand.rows, packing.lanes)
                              : Walk(gang, operand.rows, depth, packing.lanes);
}

Operand::Operand(KernelBuilder &b, const kernel::Product &product, const ProductSchedule &schedule,
                 Side side, const Tile &tile, const Gang &gang, Value table)
    : b_(b), schedule_(schedule), own_(side == Side::Left ? schedule.lhs : schedule.rhs),
      packing_(own_.packing), side_(side),
      analysis_(side == Side::Left ? product.lhs : product.rhs), tile_(tile), gang_(gang),
      walk_(walkOf(gang, own_, schedule.depth)), table_(table) {
  const Span &span = tile.spanOf(side);
  Scope uniform(b, analysis_, packing_);
  for (auto [line, start] : walk_.visits) {
    Coordinate row = packing_.isAcrossRows ? start : line;
    auto known =
        llvm::find_if(rows_, [&](const Rows &rows) { return rows.first.shift == row.shift; });
    visits_.push_back(
        {row, packing_.isAcrossRows ? line : start, static_cast<size_t>(known - rows_.begin())});
    if (known != rows_.end())
      continue;
    Pack place{{.index = tile.batch, .rowShift = row.shift}, packing_.lanes};
    place.index.push_back(span.first + row.base);
    place.mask = b.both(walk_.isBusy, row < span.count);
    rows_.push_back({row, place, uniform});
    if (own_.route == Route::Registers || own_.isReducedInSlots())
      rows_.back().scope.computeRow(place);
  }
  if (analysis_.hasReduce() && !table)
    table_ = b.allocateShared(schedule.tableBytesOf(own_));
}

void Operand::sweepStatistics() {
  for (const kernel::Phase &phase : analysis_.phases().drop_back())
    sweep(phase);
}

Pack Operand::placeOf(const Visit &visit, const Step &step) const {
  Pack place = rows_[visit.group].place;
  llvm::append_range(place.index, step.index);
  place.index.back() = place.index.back() + visit.depth.base;
  place.shift = visit.depth.shift;
  place.mask = b_.both(place.mask, step.holds(b_, visit.depth));
  return place;
}

void Operand::copy(const Step &step, const OperandTile &slot) const {
  if (own_.route != Route::Copy)
    return;
  b_.when(walk_.isBusy, [&] {
    int feed = 0;
    for (Value load : feedsOf(analysis_.nest())) {
      Access access(b_, load.getDefiningOp(), packing_);
      for (const Visit &visit : visits_) {
        Pack place = placeOf(visit, step);
        b_.copyAsync(slot.at(feed, visit.row, visit.depth), access.pointer(place),
                     place.lanes * schedule_.feedBytes, place.mask);
      }
      ++feed;
    }
  });
}

/// Whether a load is the same in all rows of a tile, as a norm's weight is.
static bool isSameInTile(Operation *load) { return rowStrideOf(load) == 0; }

void Operand::forEachLoad(const kernel::Phase &phase, const Step &step,
                          function_ref<void(Operation *, const Visit &, const Pack &)> load) const {
  for (Operation *op : earlyLoadsOf(analysis_, phase)) {
    for (const Visit &visit : visits_) {
      // A thread's later rows exist only if its first does.
      if (isSameInTile(op) && visit.group != 0)
        continue;
      Pack place = placeOf(visit, step);
      place.lanes = packing_.isVector(op->getResult(0)) ? packing_.lanes : 1;
      load(op, visit, place);
    }
  }
}

Values Operand::fetch(const kernel::Phase &phase, const Step &step) const {
  Values fetched;
  forEachLoad(phase, step, [&](Operation *load, const Visit &, const Pack &place) {
    llvm::append_range(fetched, Access(b_, load, packing_).request(place));
  });
  return fetched;
}

Values Operand::fetch(const Step &step) const {
  return own_.route == Route::Registers ? fetch(analysis_.phases().back(), step) : Values();
}

void Operand::compute(const kernel::Phase &phase, const Step &step, ArrayRef<Value> fetched,
                      Take take) const {
  SmallVector<Operation *> ops = analysis_.sweptOps(phase);
  std::map<std::tuple<Operation *, size_t, int>, std::pair<Pack, ArrayRef<Value>>> loaded;
  forEachLoad(phase, step, [&](Operation *load, const Visit &visit, const Pack &place) {
    size_t accesses = place.lanes / packing_.lanesOf(load);
    loaded[{load, visit.group, visit.depth.shift}] = {place, fetched.take_front(accesses)};
    fetched = fetched.drop_front(accesses);
  });

  for (const Visit &visit : visits_) {
    Scope scope = rows_[visit.group].scope;
    auto loadedBy = [&](Operation *load) {
      return loaded.at({load, isSameInTile(load) ? 0 : visit.group, visit.depth.shift});
    };
    for (Operation *load : earlyLoadsOf(analysis_, phase)) {
      auto [place, parts] = loadedBy(load);
      Value pack = Access(b_, load, packing_).receive(place, parts), result = load->getResult(0);
      scope.define(result, packing_.isVector(result) ? pack : b_.lane(pack, 0));
    }
    for (Operation *op : ops)
      if (std::optional<BitSelect> select = BitSelect::match(op, analysis_, packing_))
        select->define(b_, scope, Int(b_, loadedBy(select->bits()).second.front()));
    scope.computePack(ops, placeOf(visit, step));
    take(visit, scope);
  }
}

/// Whether a value is zero wherever the loads that start early give zero, as they do beyond the
/// depth. It looks only a few ops back.
static bool vanishesWithLoads(Value value, const kernel::NestAnalysis &analysis, int effort = 6) {
  Operation *op = value.getDefiningOp();
  if (!op || effort == 0)
    return false;
  if (isa<kernel::LoadOp>(op))
    return !maskOf(op) && variesByColumn(analysis.levelOf(value));
  if (!isa<arith::ExtFOp, arith::TruncFOp, arith::MulFOp, arith::SelectOp>(op))
    return matchPattern(value, m_AnyZeroFloat());
  return llvm::all_of(op->getOperands().drop_front(isa<arith::SelectOp>(op) ? 1 : 0),
                      [&](Value part) { return vanishesWithLoads(part, analysis, effort - 1); });
}

Values Operand::addTerms(const kernel::Phase &phase, const Step &step, ArrayRef<Value> fetched,
                         Values partials) const {
  compute(phase, step, fetched, [&](const Visit &visit, const Scope &scope) {
    for (size_t index = 0; index < phase.reductions.size(); ++index) {
      kernel::ReduceOp reduce = phase.reductions[index];
      ReduceKind kind = reduce.getKind();
      Value term = b_.spread(scope[reduce.getValue()], packing_.lanes), counts;
      if (!packing_.isAcrossRows)
        term = b_.foldLanes(kind, term);
      if (kind != ReduceKind::Sum || !vanishesWithLoads(reduce.getValue(), analysis_))
        counts = b_.both(walk_.isBusy, step.holds(b_, visit.depth));
      Value &partial = partials[index * rows_.size() + visit.group];
      partial = b_.select(counts, b_.combine(kind, partial, term), partial);
    }
  });
  return partials;
}

Value Operand::storesRows() const {
  return tile_.spanOf(side_ == Side::Left ? Side::Right : Side::Left).first.isZero();
}

void Operand::put(const Step &step, ArrayRef<Value> fetched, const OperandTile &slot,
                  MutableArrayRef<Value> partials) const {
  if (own_.route != Route::Registers)
    return;
  const kernel::Phase &phase = analysis_.phases().back();
  if (!partials.empty())
    llvm::copy(b_.updateWhen(storesRows(), partials,
                             [&] { return addTerms(phase, step, fetched, Values(partials)); }),
               partials.begin());

  compute(phase, step, fetched, [&](const Visit &visit, const Scope &scope) {
    int index = 0;
    for (Value feed : feedsOf(analysis_.nest())) {
      Value pack = b_.spread(scope[feed], packing_.lanes);
      // Beyond the depth a feed must be zero. Beyond the rows it is never used.
      if (step.count && !vanishesWithLoads(feed, analysis_))
        pack = b_.select(step.holds(b_, visit.depth), pack, b_.zero(pack.getType()));
      Value address = slot.at(index++, visit.row, visit.depth);
      b_.when(walk_.isBusy, [&] { b_.store(pack, address); });
    }
  });
}

void Operand::addFrom(const OperandTile &slot, const Step &step,
                      MutableArrayRef<Value> partials) const {
  const kernel::Phase &phase = analysis_.phases().back();
  auto add = [&] {
    Values staged;
    forEachLoad(phase, step, [&](Operation *load, const Visit &visit, const Pack &place) {
      staged.push_back(b_.load(lanesOf(load->getResult(0).getType(), place.lanes),
                               slot.at(0, visit.row, visit.depth)));
    });
    // One thread frees the slot for its whole warp.
    meetWarp(b_);
    return addTerms(phase, step, staged, Values(partials));
  };
  llvm::copy(b_.updateWhen(storesRows(), partials, add), partials.begin());
}

Values Operand::identitiesOf(const kernel::Phase &phase) const {
  Values identities;
  for (kernel::ReduceOp reduce : phase.reductions) {
    Value identity = b_.identity(reduce.getKind(), reduce.getType());
    identities.append(rows_.size(),
                      packing_.isAcrossRows ? b_.spread(identity, packing_.lanes) : identity);
  }
  return identities;
}

void Operand::sweep(const kernel::Phase &phase) {
  constexpr size_t kPacksInFlight = 8;
  auto stepsInFlight = static_cast<int64_t>(std::max<size_t>(kPacksInFlight / visits_.size(), 1));
  auto takeSteps = [&](Int first, Values partials) {
    std::vector<std::pair<Step, Values>> started;
    for (int64_t turn = 0; turn < stepsInFlight; ++turn) {
      Step step = tile_.step(first + turn);
      started.emplace_back(step, fetch(phase, step));
    }
    for (const auto &[step, fetched] : started)
      partials = addTerms(phase, step, fetched, partials);
    return partials;
  };
  Values partials = b_.loop(tile_.steps.like(0), tile_.steps, tile_.steps.like(stepsInFlight),
                            identitiesOf(phase), takeSteps);

  for (auto [index, reduce] : llvm::enumerate(phase.reductions)) {
    publish(reduce, ArrayRef(partials).slice(index * rows_.size(), rows_.size()));
    for (Rows &rows : rows_)
      rows.scope.define(reduce->getResult(0),
                        packing_.isAcrossRows
                            ? b_.spread(totalOf(reduce, rows.first, packing_.lanes), packing_.lanes)
                            : totalOf(reduce, rows.first, 1));
    totals_.push_back(totalOf(reduce, {gang_.thread}, 1));
  }
  for (Rows &rows : rows_)
    rows.scope.computeRow(rows.place);
}

void Operand::publish(kernel::ReduceOp reduce, ArrayRef<Value> partials) const {
  // A warp folds the threads that have the same rows. Across rows, other warps have them too.
  int perLine = walk_.threadsPerLine;
  bool isAcross = packing_.isAcrossRows;
  Value isFirst = isAcross ? gang_.thread % kWarpThreads < perLine
                           : b_.both(walk_.isBusy, (gang_.thread % perLine).isZero());
  Int part = isAcross ? gang_.thread / kWarpThreads : gang_.thread.like(0);
  gang_.meet();
  for (auto [rows, partial] : llvm::zip(rows_, partials)) {
    Value folded = b_.foldThreads(reduce.getKind(), partial, isAcross ? perLine : 1,
                                  isAcross ? kWarpThreads : perLine);
    Value address =
        b_.advance(table_, reduce.getType(), part * own_.rows + rows.first.base + rows.first.shift);
    b_.when(isFirst, [&] { b_.store(folded, address); });
  }
  gang_.meet();
}

Value Operand::totalOf(kernel::ReduceOp reduce, Coordinate row, int lanes) const {
  Type type = reduce.getType();
  // A thread with no row of its own reads another's.
  Value first = b_.advance(table_, type, (row.base + row.shift) % own_.rows);
  Values parts;
  for (int64_t part = 0; part < (packing_.isAcrossRows ? gang_.threads / kWarpThreads : 1); ++part)
    parts.push_back(b_.load(lanesOf(type, lanes), b_.advance(first, type, part * own_.rows)));
  return b_.fold(reduce.getKind(), parts);
}

void Operand::finish(ArrayRef<Value> partials, const Shares *shares) {
  if (analysis_.rowEffects().empty())
    return;
  b_.when(storesRows(), [&] {
    for (auto [index, reduce] : llvm::enumerate(analysis_.phases().back().reductions)) {
      publish(reduce, partials.slice(index * rows_.size(), rows_.size()));
      totals_.push_back(totalOf(reduce, {gang_.thread}, 1));
    }
    for (int first = 0; first < own_.rows; first += gang_.threads) {
      Pack row = storedRowOf(b_, tile_, side_, gang_.thread + first);
      if (shares)
        shares->storeTotals(side_, tile_, row, totals_);
      else
        storeRow(b_, analysis_, row, totals_);
    }
  });
}

Pack storedRowOf(KernelBuilder &b, const Tile &tile, Side side, Int thread) {
  const Span &own = tile.spanOf(side);
  const Span &other = tile.spanOf(side == Side::Left ? Side::Right : Side::Left);
  Pack row{{.index = tile.batch, .mask = b.both(other.first.isZero(), thread < own.count)}};
  row.index.push_back(own.first + thread);
  return row;
}

SmallVector<kernel::ReduceOp> reductionsOf(const kernel::NestAnalysis &analysis) {
  SmallVector<kernel::ReduceOp> reductions;
  for (const kernel::Phase &phase : analysis.phases())
    llvm::append_range(reductions, phase.reductions);
  return reductions;
}

void storeRow(KernelBuilder &b, const kernel::NestAnalysis &analysis, const Pack &row,
              ArrayRef<Value> totals) {
  Packing singles = singleElements(analysis.nest());
  Scope scope(b, analysis, singles);
  for (auto [reduce, total] : llvm::zip_equal(reductionsOf(analysis), totals))
    scope.define(reduce, total);
  scope.computeRow(row);
  for (Operation *store : analysis.rowEffects()) {
    Pack once = row;
    for (auto [index, stride] : llvm::zip(row.index, kernel::stridesOf(store)))
      if (stride == 0)
        once = once.where(b, index.isZero());
    Access(b, store, singles).storeOne(once, scope[store->getOperand(0)]);
  }
}

} // namespace nf::ptx
