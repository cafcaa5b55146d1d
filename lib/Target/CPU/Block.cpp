#include "Block.h"

#include "Combine.h"
#include "Halves.h"

using namespace mlir;

namespace nf::cpu {
namespace {

Type typeOf(Operation *consumer) { return consumer->getOperand(0).getType(); }

class BlockEmitter {
public:
  BlockEmitter(const Task &task, int phase, const Row &row, const Block &block)
      : task_(task), b_(task.b), nest_(task.nest), schedule_(task.schedule),
        sweep_(schedule_.sweepOf(phase)), work_(sweep_.work), phase_(phase), row_(row),
        block_(block), axes_(nest_.columnAxes()), lanes_(sweep_.lanes),
        ringPacks_(sweep_.slots / lanes_), step_(int64_t{sweep_.unroll} * lanes_) {}

  SmallVector<BlockResult> emit() {
    Rings rings;
    for (Operation *op : work_.reductions) {
      rings.append(ringPacks_, identity(b_, kindOf(op), VectorType::get(lanes_, typeOf(op))));
      if (kindOf(op) == ReduceKind::Spread)
        spreadValues_[op] = b_.allocate(typeOf(op), kBlockColumns + kMaxLanes);
    }
    rings = isOneRun() ? emitRun(runAt(block_.segment.value_or(b_.size(0)), block_.columns), rings)
                       : emitRuns(rings);
    SmallVector<BlockResult> results;
    for (auto [index, op] : llvm::enumerate(work_.reductions)) {
      Value folded = fold(kindOf(op), ringOf(rings, index));
      results.push_back(kindOf(op) == ReduceKind::Spread ? spreadOf(op, folded)
                                                         : BlockResult{folded});
    }
    return results;
  }

private:
  struct Run {
    Range columns;
    Place outer;
    Int origin; ///< The column at which the last axis is 0.
    Scope scope;
  };
  /// For each reduction in turn, `ringPacks_` vectors. The first takes the next pack.
  using Rings = Values;

  MutableArrayRef<Value> ringOf(Rings &rings, size_t reduction) const {
    return MutableArrayRef(rings).slice(reduction * ringPacks_, ringPacks_);
  }
  bool isOneRun() const {
    return axes_.size() == 1 + (block_.segment ? nest_.nest().getSegmentAxes() : 0);
  }
  /// Whether each run is the whole of the last axis.
  bool hasWholeRuns() const {
    std::optional<int64_t> length = axes_.back().constant();
    return block_.isWhole || (nest_.hasReduce() && length > 0 && kBlockColumns % *length == 0);
  }
  /// The columns that a run leaves after its whole steps, if that is always this number or 0.
  std::optional<int64_t> knownTail() const {
    std::optional<int64_t> tail = mod(axes_.back(), step_).constant();
    return tail == 0 || isOneRun() || hasWholeRuns() ? tail : std::nullopt;
  }

  Run runAt(Int index, Range columns) {
    Run run{columns, row_.place, index * b_.size(axes_.back()), row_.scope};
    llvm::append_range(run.outer, unflatten(b_, index, axes_.drop_back()));
    Size runsPerSegment = product(axes_.drop_front(nest_.nest().getSegmentAxes()).drop_back());
    Int segment = index / b_.size(max(runsPerSegment, 1));
    task_.enterRun(run.scope, run.outer, task_.slotOf(row_, segment), phase_);
    return run;
  }

  Rings emitRuns(const Rings &initial) {
    auto [begin, end] = block_.columns;
    Int length = b_.size(max(axes_.back(), 1));
    Range runs{begin / length, b_.select(begin < end, (end + length - 1) / length, b_.size(0))};
    return b_.loop(runs, b_.size(1), initial, [&](Int index, Rings rings) {
      Range columns{index * length, index * length + length};
      if (!hasWholeRuns())
        columns = {columns.begin.max(begin), columns.end.min(end)};
      rings = emitRun(runAt(index, columns), rings);
      if (std::optional<int64_t> tail = knownTail(); !tail || *tail % lanes_ != 0)
        turnBack(rings, (columns.begin - columns.end) & (lanes_ - 1));
      return rings;
    });
  }

  Rings emitRun(const Run &run, Rings rings) {
    std::optional<int64_t> known = knownTail();
    auto [begin, end] = run.columns;
    Int tail = known == 0                ? b_.size(0)
               : known && hasWholeRuns() ? b_.size(*known)
                                         : (end - begin) & (step_ - 1);
    Int split = end - tail;
    auto steps = [&](bool streams) { return emitPieces(run, {begin, split}, rings, streams); };
    rings = task_.streams && !work_.writes.empty()
                ? b_.branch(
                      task_.streams, [&] { return steps(true); }, [&] { return steps(false); })
                : steps(false);

    if (!known)
      return b_.loop(
          {split, end}, b_.size(sweep_.tailLanes), rings, [&](Int column, Rings running) {
            Pack pack = packAt(run, column, (end - column).min(b_.size(sweep_.tailLanes)));
            pack.lanes = sweep_.tailLanes;
            emitPack(run, pack, running);
            return running;
          });
    auto emitTail = [&] {
      Rings running = rings;
      for (int64_t offset = 0; offset < *known; offset += lanes_)
        emitPack(run, packAt(run, split + offset, b_.size(min(lanes_, *known - offset))), running);
      return running;
    };
    return b_.branch(tail.isZero(), [&] { return rings; }, emitTail);
  }

  /// Between two cuts every window is a constant, and LLVM drops what it masks.
  Rings emitPieces(const Run &run, Range columns, Rings rings, bool streams) {
    if (sweep_.cuts.empty() || !knownTail())
      return emitSteps(run, columns, rings, streams);
    for (auto [from, to] : llvm::zip(sweep_.cuts, llvm::drop_begin(sweep_.cuts))) {
      Run piece = run;
      for (Operation *op : work_.ops)
        if (std::optional<Window> window = windowOf(op))
          piece.scope.define(op->getResult(0),
                             b_.truth(window->begin <= from && to <= window->end));
      rings =
          emitSteps(piece, {columns.begin.max(run.origin + from), columns.end.min(run.origin + to)},
                    rings, streams);
    }
    return rings;
  }

  Rings emitSteps(const Run &run, Range columns, const Rings &rings, bool streams) {
    return b_.loop(columns, b_.size(step_), rings, [&](Int column, Rings running) {
      prefetch(packAt(run, column, b_.size(lanes_)));
      for (int64_t offset = 0; offset < step_; offset += lanes_)
        emitPack(run, packAt(run, column + offset, b_.size(lanes_)), running, streams);
      return running;
    });
  }

  Pack packAt(const Run &run, Int column, Int count) const {
    Pack pack{run.outer, column, lanes_, count};
    pack.place.push_back(column - run.origin);
    return pack;
  }

  void emitPack(const Run &run, const Pack &pack, Rings &rings, bool streams = false) {
    Scope scope = run.scope;
    for (Operation *op : work_.ops) {
      Value value = op->getResult(0);
      if (isReloaded(value, phase_, schedule_.kept)) {
        Type type = VectorType::get(pack.lanes, carrierOf(value.getType()));
        scope.define(value, b_.load(type, keptAt(value, pack)));
      } else if (!scope[value]) {
        scope.compute(op, pack);
        if (schedule_.kept.contains(value))
          b_.store(scope[value], keptAt(value, pack));
      }
    }

    for (auto [index, op] : llvm::enumerate(work_.reductions)) {
      MutableArrayRef<Value> ring = ringOf(rings, index);
      turn(ring, scope.absorb(op, ring.front()), pack);
      if (Value values = spreadValues_.lookup(op))
        b_.store(b_.spread(scope[op->getOperand(0)], lanes_),
                 b_.advance(values, typeOf(op), pack.column - block_.columns.begin));
    }
    for (Operation *write : work_.writes) {
      if (auto op = dyn_cast<kernel::StoreOp>(write))
        store(op, scope, pack, streams && llvm::is_contained(schedule_.streamed, op));
      else
        task_.accumulators.find(write)->second.addPack(scope, pack, row_.ordinal);
    }
  }

  Value keptAt(Value value, const Pack &pack) {
    Int member = variesByRow(nest_.levelOf(value)) ? row_.indexInBand : b_.size(0);
    return task_.at(task_.kept.lookup(value), value.getType(), member, pack.column);
  }

  void store(kernel::StoreOp op, const Scope &scope, const Pack &pack, bool streams) {
    Value vector = b_.spread(scope[op.getValue()], pack.lanes);
    if (Value band = task_.transposed.lookup(op))
      return b_.store(vector, task_.at(band, typeOf(op), row_.indexInBand, pack.column));
    Value first = pointerTo(b_, op, op.getBuffer(), pack.place);
    if (streams)
      return b_.stream(vector, first);
    Access(b_, first, typeOf(op), op.getStrides().back(), pack).store(vector);
  }

  /// For the step that starts with `pack`. A prefetch past the end of a buffer is harmless.
  void prefetch(const Pack &pack) {
    const Prefetch &plan = schedule_.prefetch;
    for (kernel::LoadOp load : sweep_.prefetched) {
      Place place = pack.place;
      Int offset = b_.size(0);
      if (plan.axis < row_.place.size()) {
        place = row_.place;
        offset = b_.size(floorDiv(nest_.width() * sweep_.firstPart, kPrefetchParts)) +
                 pack.column * sweep_.parts / kPrefetchParts;
      }
      place[plan.axis] = place[plan.axis] + b_.size(plan.distance);
      Type element = carrierOf(load.getType());
      Value first = b_.advance(pointerTo(b_, load, load.getBuffer(), place), element, offset);
      for (int64_t column = 0; column * kPrefetchParts < step_ * sweep_.parts;
           column += kCacheLineBytes / bytesOf(element))
        b_.prefetch(b_.advance(first, element, b_.size(column)));
    }
  }

  /// Puts `next` in the place of the ring's first pack, in the lanes that hold columns.
  void turn(MutableArrayRef<Value> ring, Value next, const Pack &pack) {
    ring.front() = pack.isFull() ? next : b_.select(pack.laneMask(b_), next, ring.front());
    std::rotate(ring.begin(), ring.begin() + 1, ring.end());
  }

  /// A run's last pack turned the rings by all its lanes, of which `unused` held no column.
  void turnBack(Rings &rings, Int unused) {
    for (auto [index, op] : llvm::enumerate(work_.reductions)) {
      MutableArrayRef<Value> ring = ringOf(rings, index);
      Type element = typeOf(op);
      Value line = b_.allocate(element, (ringPacks_ + 1) * lanes_);
      b_.store(ring.back(), line);
      for (int64_t pack = 0; pack < ringPacks_; ++pack)
        b_.store(ring[pack], b_.advance(line, element, b_.size((pack + 1) * lanes_)));
      for (int64_t pack = 0; pack < ringPacks_; ++pack)
        ring[pack] = b_.load(ring[pack].getType(),
                             b_.advance(line, element, b_.size((pack + 1) * lanes_) - unused));
    }
  }

  /// Folds opposite slots together until one is left, which gives the same however the ring stands.
  Value fold(ReduceKind kind, MutableArrayRef<Value> ring) {
    for (size_t half = ring.size() / 2; half > 0; half /= 2)
      for (size_t pack = 0; pack < half; ++pack)
        ring[pack] = merge(b_, kind, ring[pack], ring[pack + half]);
    Value vector = ring.front();
    for (int half = lanes_ / 2; half > 1; half /= 2)
      vector = merge(b_, kind, b_.slice(vector, 0, half), b_.slice(vector, half, half));
    return merge(b_, kind, b_.lane(vector, b_.size(0)), b_.lane(vector, b_.size(1)));
  }

  /// A second pass, over the block's values on the stack. The sum of their distances from the mean
  /// takes the rounding out of it, so that equal values give themselves and a spread of 0.
  BlockResult spreadOf(Operation *op, Value sum) {
    Type element = typeOf(op), type = VectorType::get(lanes_, element);
    Int columns = block_.columns.end - block_.columns.begin;
    Real count = Real::of(b_, columns, element), mean = Real(b_, sum).per(count);
    auto add = [&](Rings &rings, Int column, Int lanes) {
      Real value(b_, b_.load(type, b_.advance(spreadValues_.lookup(op), element, column)));
      Real distance = value - mean.spread(lanes_);
      MutableArrayRef<Value> distances = ringOf(rings, 0), squares = ringOf(rings, 1);
      Pack pack{{}, column, lanes_, lanes};
      turn(distances, distance + Real(b_, distances.front()), pack);
      turn(squares, distance.times(distance, {b_, squares.front()}), pack);
    };
    Int split = columns & -sweep_.slots;
    Rings rings(2 * ringPacks_, b_.zero(type));
    rings =
        b_.loop({b_.size(0), split}, b_.size(sweep_.slots), rings, [&](Int column, Rings running) {
          for (int64_t offset = 0; offset < sweep_.slots; offset += lanes_)
            add(running, column + offset, b_.size(lanes_));
          return running;
        });
    rings = b_.loop({split, columns}, b_.size(lanes_), rings, [&](Int column, Rings running) {
      add(running, column, (columns - column).min(b_.size(lanes_)));
      return running;
    });
    Real distances(b_, fold(ReduceKind::Sum, ringOf(rings, 0)));
    Real squares(b_, fold(ReduceKind::Sum, ringOf(rings, 1))), error = distances.per(count);
    return {mean + error,
            merge(b_, ReduceKind::Max, b_.zero(element), squares - distances * error)};
  }

  const Task &task_;
  KernelBuilder &b_;
  const Nest &nest_;
  const Schedule &schedule_;
  const SweepSchedule &sweep_;
  const SweepWork &work_;
  int phase_;
  const Row &row_;
  const Block &block_;
  ArrayRef<Size> axes_;
  int lanes_;
  int64_t ringPacks_;
  int64_t step_; // Columns in one turn of the loop.
  DenseMap<Operation *, Value> spreadValues_;
};

} // namespace

SmallVector<BlockResult> emitBlock(const Task &task, int phase, const Row &row,
                                   const Block &block) {
  return BlockEmitter(task, phase, row, block).emit();
}

} // namespace nf::cpu
