// The product whose warps all stage and multiply, by FMA or `mma.sync`.
#include "Epilogue.h"
#include "Multiplier.h"
#include "Operand.h"
#include "ProductKernels.h"

using namespace mlir;

namespace nf::ptx {
namespace {

/// What a thread carries from one step to the next.
struct Carried {
  Values sums, slice, leftFetched, rightFetched, leftPartials, rightPartials;

  auto parts() {
    return std::array{&sums, &slice, &leftFetched, &rightFetched, &leftPartials, &rightPartials};
  }
  Values flatten() {
    Values all;
    for (Values *part : parts())
      llvm::append_range(all, *part);
    return all;
  }
  void assign(ArrayRef<Value> all) {
    for (Values *part : parts()) {
      llvm::copy(all.take_front(part->size()), part->begin());
      all = all.drop_front(part->size());
    }
  }
};

class WarpKernel {
public:
  WarpKernel(KernelBuilder &b, const kernel::Product &product, const ProductSchedule &schedule,
             const Shares *shares)
      : b_(b), product_(product), schedule_(schedule), shares_(shares),
        block_{schedule.threads(), b.thread(), [&b] { b.barrier(); }},
        tile_(b, product, schedule, b.block()),
        memory_(b.allocateShared(std::max(schedule.pipelineBytes(), schedule.sumsBytes()))),
        leftRing_(b, schedule, schedule.lhs, memory_),
        rightRing_(b, schedule, schedule.rhs,
                   b.advance(memory_, b.getI8Type(),
                             int64_t{schedule.slotsOf(schedule.lhs)} *
                                 schedule.slotBytesOf(schedule.lhs))),
        multiplier_((schedule.unit == Unit::FMA ? createFmaMultiplier : createMmaMultiplier)(
            b, schedule, product.feedType())),
        left_(b, product, schedule, Side::Left, tile_, block_),
        right_(b, product, schedule, Side::Right, tile_, block_) {}

  void emit() {
    // Copies are under way while the other operand's statistics are swept.
    Int first = tile_.steps.like(0);
    for (int step = 0; step < schedule_.stages - 1; ++step)
      copy(first + step);
    left_.sweepStatistics();
    right_.sweepStatistics();

    Carried state{.sums = multiplier_->zeros(),
                  .leftPartials = left_.emptyPartials(),
                  .rightPartials = right_.emptyPartials()};
    fetch(first, state);
    open(first, state);
    state.slice = read(first, 0);
    state.assign(b_.loop(first, tile_.steps, first.like(1), state.flatten(),
                         [&](Int step, const Values &carried) {
                           Carried next = state;
                           next.assign(carried);
                           takeStep(step, next);
                           return next.flatten();
                         }));

    left_.finish(state.leftPartials, shares_);
    right_.finish(state.rightPartials, shares_);
    finishSums(state.sums);
  }

private:
  /// A step beyond the last reads nothing, so the loop needs no other end.
  void takeStep(Int step, Carried &state) {
    copy(step + (schedule_.stages - 1));
    for (int slice = 1; slice <= multiplier_->slices(); ++slice) {
      Values current = state.slice;
      if (!multiplier_->readsAhead())
        multiplier_->multiply(current, state.sums);
      if (slice < multiplier_->slices()) {
        state.slice = read(step, slice);
      } else {
        open(step + 1, state);
        state.slice = read(step + 1, 0);
      }
      if (multiplier_->readsAhead())
        multiplier_->multiply(current, state.sums);
    }
  }

  void copy(Int number) {
    Step step = tile_.step(number);
    left_.copy(step, leftRing_.inSlot(number));
    right_.copy(step, rightRing_.inSlot(number));
    b_.commitCopies();
  }

  void fetch(Int number, Carried &state) {
    Step step = tile_.step(number);
    state.leftFetched = left_.fetch(step);
    state.rightFetched = right_.fetch(step);
  }

  /// Completes a step in shared memory. The barrier also frees the slots of the step before it.
  void open(Int number, Carried &state) {
    Step step = tile_.step(number);
    left_.put(step, state.leftFetched, leftRing_.inSlot(number), state.leftPartials);
    right_.put(step, state.rightFetched, rightRing_.inSlot(number), state.rightPartials);
    fetch(number + 1, state);
    b_.awaitCopies(schedule_.stages - 2);
    b_.barrier();
  }

  Values read(Int step, int slice) {
    return multiplier_->read(leftRing_.inSlot(step), rightRing_.inSlot(step), slice);
  }

  /// The sums take the operands' place in shared memory.
  void finishSums(ArrayRef<Value> sums) {
    constexpr int kPacksInFlight = 4;
    int height = schedule_.lhs.rows, width = schedule_.rhs.rows, feeds = schedule_.rhs.feeds;
    SumTile layers(b_, sums.front().getType(), height, width, memory_);
    b_.awaitCopies(0);
    b_.barrier();
    multiplier_->deposit(sums, layers);
    b_.barrier();

    auto addLayers = [&](Coordinate row, Coordinate column, const Pack &place) {
      Values totals;
      for (int feed = 0; feed < feeds; ++feed) {
        Values parts;
        for (int warp = 0; warp < schedule_.depthWarps; ++warp)
          parts.push_back(layers.load(warp * feeds + feed, row, column, place.lanes));
        totals.push_back(b_.fold(ReduceKind::Sum, parts));
      }
      return totals;
    };
    Epilogue(b_, product_, schedule_.epilogue, shares_)
        .run(block_, tile_, {tile_.rows, tile_.columns, height, width, kPacksInFlight}, addLayers);
  }

  KernelBuilder &b_;
  const kernel::Product &product_;
  const ProductSchedule &schedule_;
  const Shares *shares_;
  Gang block_;
  Tile tile_;
  Value memory_;
  OperandTile leftRing_, rightRing_;
  std::unique_ptr<Multiplier> multiplier_;
  Operand left_, right_;
};

} // namespace

void emitWarpProduct(KernelBuilder &b, const kernel::Product &product,
                     const ProductSchedule &schedule, const Shares *shares) {
  WarpKernel(b, product, schedule, shares).emit();
}

} // namespace nf::ptx
