// The product of sm_90a. A producer warpgroup fills a ring of slots in shared memory, and two
// consumers multiply them by `wgmma`. Each slot has one signal for being full and one for being
// free.
#include "Epilogue.h"
#include "MappedOperand.h"
#include "Multiplier.h"
#include "Operand.h"
#include "ProductKernels.h"

using namespace mlir;

namespace nf::ptx {
namespace {

constexpr int kConsumers = 2, kWarpgroupWarps = kWarpgroupThreads / kWarpThreads;

class WarpgroupKernel {
public:
  WarpgroupKernel(KernelBuilder &b, const kernel::Product &product, const ProductSchedule &schedule,
                  const Shares *shares, const Size &blocks)
      : b_(b), product_(product), schedule_(schedule), shares_(shares), blocks_(blocks),
        leftRing_(allocateRing(schedule.lhs)), rightRing_(allocateRing(schedule.rhs)),
        patches_(b.allocateShared(schedule.sumsBytes())),
        signals_(b.allocateShared((int64_t{2} * schedule.stages + kConsumers) * kSignalBytes)),
        // The shuffle shows the assembler that a warp agrees on this.
        warp_(b, b.readThread((b.thread() / kWarpThreads).value(), b.thread().like(0))),
        lane_(b.thread() % kWarpThreads) {}

  void emit() {
    b_.when(b_.thread().isZero(), [&] {
      for (int slot = 0; slot < schedule_.stages; ++slot) {
        full(lane_.like(slot)).open(1 + (schedule_.stagesInRegisters() ? kWarpgroupThreads : 0));
        free(lane_.like(slot)).open(consumersPerTile() * kWarpgroupWarps * schedule_.cluster);
      }
      for (int consumer = 0; consumer < kConsumers; ++consumer)
        mayStart(lane_.like(consumer)).open(kWarpgroupWarps);
      publishOpenedSignals(b_);
    });
    meetAll();

    // The three warpgroups start with 168 registers a thread, which is all there are.
    constexpr int kRegisters = 3 * 168;
    int producerRegisters = schedule_.stagesInRegisters() ? 136 : 40;
    b_.either(
        warp_ < kWarpgroupWarps,
        [&] {
          setRegisters(b_, producerRegisters, /*isMore=*/false);
          produce();
          leave();
        },
        [&] {
          setRegisters(b_, (kRegisters - producerRegisters) / kConsumers, /*isMore=*/true);
          if (schedule_.alternates)
            consumeInTurns();
          else
            forEachTile([&](const Tile &tile, Int turn) { finishSums(tile, consume(tile, turn)); });
          leave();
        });
  }

private:
  /// An operand that the consumers reduce, and where its partial results lie among their values.
  struct Reduced {
    Operand operand;
    Side side;
    size_t first, count;
  };

  OperandTile allocateRing(const OperandSchedule &operand) {
    return {b_, schedule_, operand,
            b_.allocateShared(int64_t{schedule_.stages} * schedule_.slotBytesOf(operand))};
  }

  /// A turn counts the steps of all the block's tiles, and so gives a slot and its round.
  Signal signal(Int turn, int kind) {
    return {b_, b_.advance(signals_, b_.getI64Type(), turn % schedule_.stages * 2 + kind)};
  }
  Signal full(Int turn) { return signal(turn, 0); }
  Signal free(Int turn) { return signal(turn, 1); }
  Signal mayStart(Int consumer) {
    return {b_, b_.advance(signals_, b_.getI64Type(), consumer + int64_t{2} * schedule_.stages)};
  }
  Int roundOf(Int turn) { return turn / schedule_.stages & 1; }

  void meetAll() { schedule_.cluster > 1 ? meetCluster(b_) : b_.barrier(); }
  /// A block must stay while another may still signal to it.
  void leave() {
    if (schedule_.cluster > 1)
      meetCluster(b_);
  }

  /// `body` also gets the turn of the tile's first step.
  void forEachTile(function_ref<void(const Tile &, Int)> body) {
    auto takeTile = [&](Int number, const Values &carried) {
      Tile tile(b_, product_, schedule_, number);
      Int turn(b_, carried.front());
      body(tile, turn);
      return Values{(turn + tile.steps).value()};
    };
    b_.loop(b_.block(), b_.size(schedule_.tiles()).narrow(), b_.size(blocks_).narrow(),
            lane_.like(0).value(), takeTile);
  }

  void produce() {
    for (Side side : {Side::Left, Side::Right}) {
      const OperandSchedule &operand = operandOf(side);
      if (operand.route == Route::TensorMap) {
        mapped_.emplace_back(MappedOperand(b_, product_, schedule_, side), &ringOf(side));
        mappedBytes_ += schedule_.slotBytesOf(operand);
      }
    }
    forEachTile([&](const Tile &tile, Int turn) {
      if (schedule_.stagesInRegisters())
        stageAndCopy(tile, turn,
                     schedule_.lhs.route == Route::Registers ? Side::Left : Side::Right);
      else
        b_.when(b_.thread().isZero(), [&] { copyAll(tile, turn); });
      storeMappedRows(tile);
    });
  }

  const OperandSchedule &operandOf(Side side) const {
    return side == Side::Left ? schedule_.lhs : schedule_.rhs;
  }
  const OperandTile &ringOf(Side side) const { return side == Side::Left ? leftRing_ : rightRing_; }

  /// A round before the first counts as ended, so each slot is free at the start.
  void awaitFree(Int turn) { free(turn).await(roundOf(turn) ^ 1); }

  void copy(const Tile &tile, const Step &step, Int turn) {
    full(turn).arriveExpecting(mappedBytes_);
    for (const auto &[operand, ring] : mapped_)
      operand.copy(tile, step, ring->inSlot(turn), full(turn));
  }

  void copyAll(const Tile &tile, Int turn) {
    b_.loop(turn.like(0), tile.steps, turn.like(1), {}, [&](Int number, const Values &) {
      awaitFree(turn + number);
      copy(tile, tile.step(number), turn + number);
      return Values();
    });
  }

  /// The producer's threads run the nest of `side`, and the first also copies the other operand.
  void stageAndCopy(const Tile &tile, Int turn, Side side) {
    Gang gang = producers();
    Operand operand(b_, product_, schedule_, side, tile, gang);
    operand.sweepStatistics();
    Values state = operand.fetch(tile.step(turn.like(0)));
    size_t loads = state.size();
    llvm::append_range(state, operand.emptyPartials());

    auto takeStep = [&](Int number, Values carried) {
      Step step = tile.step(number);
      auto fetchNext = [&] { return operand.fetch(tile.step(number + 1)); };
      Values next = schedule_.fetchesEarly ? fetchNext() : Values();
      awaitFree(turn + number);
      b_.when(b_.thread().isZero(), [&] { copy(tile, step, turn + number); });
      operand.put(step, ArrayRef(carried).take_front(loads), ringOf(side).inSlot(turn + number),
                  MutableArrayRef(carried).drop_front(loads));
      publishToTensorCores(b_);
      full(turn + number).arrive();
      llvm::copy(schedule_.fetchesEarly ? next : fetchNext(), carried.begin());
      return carried;
    };
    state = b_.loop(turn.like(0), tile.steps, turn.like(1), state, takeStep);
    operand.finish(ArrayRef(state).drop_front(loads), shares_);
  }

  /// A nest that only loads its feeds may still store something for each row.
  void storeMappedRows(const Tile &tile) {
    Gang gang = producers();
    for (Side side : {Side::Left, Side::Right})
      if (operandOf(side).route == Route::TensorMap && !operandOf(side).isReducedInSlots())
        Operand(b_, product_, schedule_, side, tile, gang).finish({}, shares_);
  }

  Gang producers() {
    return {kWarpgroupThreads, b_.thread() % kWarpgroupThreads,
            [this] { meetSome(b_, 1, kWarpgroupThreads); }};
  }

  Gang consumers() {
    constexpr int kThreads = kConsumers * kWarpgroupThreads;
    return {kThreads, b_.thread() % kThreads, [this] { meetSome(b_, 2, kThreads); }};
  }

  Int consumer() { return warp_ / kWarpgroupWarps - 1; }
  int consumersPerTile() const { return schedule_.alternates ? 1 : kConsumers; }
  /// A consumer's rows are one or two bands of 64.
  int bands() const { return schedule_.lhs.rows / consumersPerTile() / kWarpgroupRows; }
  Int firstRow() { return consumer() % consumersPerTile() * (int64_t{bands()} * kWarpgroupRows); }
  /// Of one band and feed, in a thread.
  size_t sumsPerInstruction() const { return schedule_.rhs.rows / 2; }

  /// A consumer waits for the other's steps, since a parity cannot tell a slot's later rounds
  /// apart.
  void consumeInTurns() {
    Int blocks = b_.size(blocks_).narrow();
    auto takeTile = [&](Int number, const Values &carried) {
      Tile tile(b_, product_, schedule_, number);
      Int taken(b_, carried.front()), other = consumer() ^ 1;
      mayStart(consumer()).await((taken & 1) ^ other);
      Values sums = consume(tile, (taken * kConsumers + consumer()) * tile.steps, [&] {
        meetWarp(b_);
        b_.when(lane_.isZero(), [&] { mayStart(other).arrive(); });
      });
      finishSums(tile, sums);
      return Values{(taken + 1).value()};
    };
    b_.loop(b_.block() + consumer() * blocks, b_.size(schedule_.tiles()).narrow(),
            blocks * kConsumers, lane_.like(0).value(), takeTile);
  }

  /// The sums go by band, then by feed. `afterLastStart` runs while the last step is in flight.
  Values consume(const Tile &tile, Int turn, function_ref<void()> afterLastStart = {}) {
    size_t count = sumsPerInstruction() * bands() * schedule_.rhs.feeds;
    Values state(count, b_.zero(b_.getF32Type()));
    Gang gang = consumers();
    std::vector<Reduced> reduced;
    for (Side side : {Side::Left, Side::Right}) {
      if (!operandOf(side).isReducedInSlots())
        continue;
      Operand operand(b_, product_, schedule_, side, tile, gang, patches_);
      Values partials = operand.emptyPartials();
      reduced.push_back({operand, side, state.size(), partials.size()});
      llvm::append_range(state, partials);
    }

    auto takeStep = [&](Int number, Values carried) {
      Values sums(ArrayRef(carried).take_front(count));
      full(turn + number).await(roundOf(turn + number));
      multiply(turn + number, sums);
      // This step stays in flight, so the tensor cores never wait for the next to be issued.
      llvm::copy(awaitMultiplications(b_, 1, sums), carried.begin());
      release(turn + number - 1, number.like(0) < number);
      for (const Reduced &each : reduced)
        each.operand.addFrom(ringOf(each.side).inSlot(turn + number), tile.step(number),
                             MutableArrayRef(carried).slice(each.first, each.count));
      return carried;
    };
    state = b_.loop(turn.like(0), tile.steps, turn.like(1), state, takeStep);
    if (afterLastStart)
      afterLastStart();
    Values sums = awaitMultiplications(b_, 0, ArrayRef(state).take_front(count));
    release(turn + tile.steps - 1, turn.like(0) < tile.steps);
    for (Reduced &each : reduced)
      each.operand.finish(ArrayRef(state).slice(each.first, each.count), shares_);
    if (!reduced.empty())
      gang.meet(); // The patches are free again.
    return sums;
  }

  void multiply(Int turn, Values &sums) {
    auto matrixOf = [&](const OperandTile &ring, int feed, Coordinate row, int depth) {
      // A line of the tile is 128 bytes, whether it runs along the depth or across the rows.
      int offset = depth * (ring.isAcrossRows() ? kLineBytes : schedule_.feedBytes);
      return SharedMatrix::at(b_, ring.inSlot(turn).at(feed, row, {turn.like(0)}),
                              ring.isAcrossRows(), ring.panelBytes())
          .advanced(offset);
    };
    fenceSums(b_);
    for (int depth = 0; depth < schedule_.depth; depth += kFragmentBytes / schedule_.feedBytes) {
      MutableArrayRef<Value> rest = sums;
      for (int band = 0; band < bands(); ++band) {
        for (int feed = 0; feed < schedule_.rhs.feeds; ++feed) {
          SharedMatrix left = matrixOf(leftRing_, 0, {firstRow(), band * kWarpgroupRows}, depth);
          SharedMatrix right = matrixOf(rightRing_, feed, {turn.like(0)}, depth);
          llvm::copy(startMultiplying(b_, product_.feedType(), left, right,
                                      rest.take_front(sumsPerInstruction())),
                     rest.begin());
          rest = rest.drop_front(sumsPerInstruction());
        }
      }
    }
    commitMultiplications(b_);
  }

  /// Each warp tells the producer of every block that writes to the slot.
  void release(Int turn, Value condition) {
    b_.when(b_.both(condition, lane_ < schedule_.cluster), [&] {
      if (schedule_.cluster > 1)
        free(turn).arriveAt(lane_);
      else
        free(turn).arrive();
    });
  }

  /// A warp passes its 16 rows of each band through a patch of shared memory of its own. Registers
  /// have no index, so the loop has a branch for each patch, but only one copy of the epilogue.
  void finishSums(const Tile &tile, ArrayRef<Value> sums) {
    int feeds = schedule_.rhs.feeds, width = kPatchColumns / feeds;
    int across = schedule_.rhs.rows / width;
    Int none = lane_.like(0),
        ownPatch = (warp_ - kWarpgroupWarps) * (int64_t{kFragmentRows} * kPatchColumns);
    SumTile patch(b_, b_.getF32Type(), kFragmentRows, width,
                  b_.advance(patches_, b_.getF32Type(), ownPatch));
    Gang warp{kWarpThreads, lane_, [this] { meetWarp(b_); }};
    Epilogue epilogue(b_, product_, schedule_.epilogue, shares_);

    auto deposit = [&](int number) {
      for (int feed = 0; feed < feeds; ++feed) {
        size_t first = (number / across * feeds + feed) * sumsPerInstruction() +
                       static_cast<size_t>(number % across * width / 2);
        depositFragments(b_, sums.slice(first, width / 2), patch, {none, feed}, {none}, none);
      }
    };
    auto readSums = [&](Coordinate row, Coordinate column, const Pack &place) {
      Values packs;
      for (int feed = 0; feed < feeds; ++feed)
        packs.push_back(patch.load(feed, row, column, place.lanes));
      return packs;
    };
    auto takePatch = [&](Int number, const Values &) {
      warp.meet();
      for (int known = 0; known < bands() * across; ++known)
        b_.when((number - known).isZero(), [&] { deposit(known); });
      warp.meet();
      Int row =
          firstRow() + number / across * kWarpgroupRows + warp_ % kWarpgroupWarps * kFragmentRows;
      epilogue.run(warp, tile,
                   {tile.rows.part(row, kFragmentRows),
                    tile.columns.part(number % across * width, width), kFragmentRows, width,
                    /*packsInFlight=*/schedule_.stagesInRegisters() ? 2 : 4},
                   readSums);
      return Values();
    };
    b_.loop(none, none.like(int64_t{bands()} * across), none.like(1), {}, takePatch);
  }

  KernelBuilder &b_;
  const kernel::Product &product_;
  const ProductSchedule &schedule_;
  const Shares *shares_;
  const Size &blocks_;
  OperandTile leftRing_, rightRing_;
  Value patches_, signals_;
  Int warp_, lane_;
  std::vector<std::pair<MappedOperand, const OperandTile *>> mapped_;
  int mappedBytes_ = 0;
};

} // namespace

void emitWarpgroupProduct(KernelBuilder &b, const kernel::Product &product,
                          const ProductSchedule &schedule, const Shares *shares,
                          const Size &blocks) {
  WarpgroupKernel(b, product, schedule, shares, blocks).emit();
}

} // namespace nf::ptx
