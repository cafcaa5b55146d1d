#include "Accumulator.h"

#include "Combine.h"

using namespace mlir;

namespace nf::cpu {

Accumulator::Accumulator(KernelBuilder &b, kernel::AccumulateOp op, const Nest &nest,
                         const Schedule &schedule, const Tile &tile)
    : b_(b), op_(op), element_(op.getValue().getType()), isPerRow_(op.getPerRow()),
      isInPlace_(!isPerRow_ && schedule.accumulatesInPlace), elements_(tile.columns) {
  if (isPerRow_)
    elements_ = {b.size(0), b.select(tile.ownsRows, b.size(1), b.size(0))};
  Size columns = isPerRow_ ? 1 : nest.width();
  Int pitch = b.size(nest.batchCount() * columns);
  int64_t numbers = kernel::numbersPerPartial(op.getKind());
  for (int64_t number = 0; number < numbers; ++number)
    results_.push_back(
        b.advance(b.argument(op.getBuffer()), element_,
                  (tile.worker * numbers + number) * pitch + tile.batch * b.size(columns)));
  if (isSpread()) {
    counts_ = results_.front();
    results_.erase(results_.begin());
  }
  for (Value result : results_)
    running_.push_back(
        isInPlace_ ? result
                   : b.allocate(element_, isPerRow_ ? 1 : schedule.partialElements + kMaxLanes));
}

/// With vectors, and then with scalars.
void Accumulator::forEachElement(function_ref<void(Int first, Type type)> body) const {
  auto [begin, end] = elements_;
  if (isPerRow_)
    return b_.when(begin < end, [&] { body(begin, element_); });
  int64_t lanes = kCacheLineBytes / bytesOf(element_);
  Int split = end - ((end - begin) & (lanes - 1));
  b_.forEach({begin, split}, b_.size(lanes),
             [&](Int first) { body(first, VectorType::get(lanes, element_)); });
  b_.forEach({split, end}, b_.size(1), [&](Int first) { body(first, element_); });
}

void Accumulator::startBlock() const {
  forEachElement([&](Int first, Type type) {
    for (Value running : running_)
      b_.store(identity(b_, kindOf(op_), type), b_.advance(running, element_, first));
  });
}

void Accumulator::addPack(const Scope &scope, const Pack &pack, Int ordinal) const {
  // On the stack a partial pack moves whole, since the next row's load would wait for a masked
  // store.
  Pack moved = pack;
  if (!isInPlace_)
    moved.count = b_.size(pack.lanes);
  auto access = [&](size_t index) {
    return Access(b_, b_.advance(running_[index], element_, pack.column), element_, 1, moved);
  };
  auto replace = [&](size_t index, Value old, Value next) {
    access(index).store(isInPlace_ || pack.isFull() ? next
                                                    : b_.select(pack.laneMask(b_), next, old));
  };
  if (!isSpread()) {
    Value old = access(0).load();
    return replace(0, old, scope.absorb(op_, old));
  }

  // Welford's update.
  Real weight = Real(b_, b_.real(element_, 1)) / Real::of(b_, ordinal, element_);
  Real value = Real(b_, scope[op_->getOperand(0)]).spread(pack.lanes);
  Real mean(b_, access(0).load()), spread(b_, access(1).load());
  Real step = value - mean, next = step.times(weight.spread(pack.lanes), mean);
  replace(0, mean, next);
  replace(1, spread, step.times(value - next, spread));
}

void Accumulator::addRow(const Scope &scope) const {
  if (isPerRow_)
    b_.store(scope.absorb(op_, b_.load(element_, running_[0])), running_[0]);
}

void Accumulator::finishBlock(Int earlier, Int rows) const {
  if (isInPlace_ && !isSpread())
    return;
  forEachElement([&](Int first, Type type) {
    auto at = [&](Value pointer) { return b_.advance(pointer, element_, first); };
    auto block = [&](size_t index) { return Real(b_, b_.load(type, at(running_[index]))); };
    auto before = [&](size_t index) {
      return Real(b_, b_.select(earlier.isZero(), identity(b_, kindOf(op_), type),
                                b_.load(type, at(results_[index]))));
    };
    if (!isSpread())
      return b_.store(merge(b_, kindOf(op_), before(0), block(0)), at(results_[0]));

    Moments all = merge(b_, {Real::of(b_, earlier, type), before(0), before(1)},
                        {Real::of(b_, rows, type), block(0), block(1)});
    b_.store(all.count, at(counts_));
    b_.store(all.mean, at(results_[0]));
    b_.store(all.spread, at(results_[1]));
  });
}

} // namespace nf::cpu
