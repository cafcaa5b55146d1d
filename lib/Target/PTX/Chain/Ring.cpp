#include "Ring.h"

#include "../Product/Instructions.h"

using namespace mlir;

namespace nf::ptx {

OperandTile Ring::tileOf(size_t matrix, Int turn) const {
  const StagedMatrix &own = role_.ring[matrix];
  Value first = b_.advance(parts_.memory, b_.getI8Type(), parts_.layout.ring[matrix]);
  return OperandTile(b_, own.elementBytes(), role_.step(), own.lineBytes(), role_.stages, first)
      .inSlot(turn);
}

Int Ring::firstColumnOf(size_t matrix) const {
  bool isCut = role_.cuts > 1 && matrix == role_.outputs.front().tile;
  return isCut ? parts_.course.cut * role_.ring[matrix].columns : Int();
}

namespace {

class CopiedRing : public Ring {
public:
  explicit CopiedRing(const Parts &parts) : Ring(parts) {}

  void fill() const override {
    b_.commitCopies();
    for (int turn = 0; turn < role_.stages - 1; ++turn)
      start(b_.thread().like(turn));
  }

  void awaitHeld() const override {
    b_.awaitCopies(role_.stages - 1);
    b_.barrier();
  }

  void open(Int turn) const override {
    b_.awaitCopies(role_.stages - 2);
    b_.barrier();
    start(turn + (role_.stages - 1));
  }

private:
  void start(Int turn) const {
    b_.when(turn < parts_.course.steps, [&] {
      Course::Step step = parts_.course.step(turn);
      Staging staging(b_, role_, parts_.course);
      for (auto [index, matrix] : llvm::enumerate(role_.ring))
        staging.copyStep(matrix, step, firstColumnOf(index), tileOf(index, turn));
      parts_.middle.stage(step, turn, {role_.threads(), b_.thread()});
    });
    b_.commitCopies();
  }
};

/// The first warpgroup waits only for data. The second starts a step once the first has its scores,
/// so one runs the middle while the other has the tensor cores. By then both are done with the step
/// before, so the second also refills that slot, and no registers go to a producer.
class MappedRing : public Ring {
public:
  MappedRing(const Parts &parts, const kernel::Chain &chain)
      : Ring(parts), follower_(b_.thread() - kWarpgroupThreads),
        // The shuffle shows the assembler that a warp agrees on this.
        group_(b_, b_.readThread((b_.thread() / kWarpgroupThreads).value(), follower_.like(0))) {
    for (const StagedMatrix &matrix : role_.ring) {
      kernel::MatrixOp op = matrix.op;
      int bytes = matrix.elementBytes();
      TensorMap map{.base = b_.describe(op.getBuffer()),
                    .byteOffset = op.getOffset() * bytes,
                    .dtype = dtypeOf(chain.feedType()),
                    .sizes = {matrix.width()},
                    .box = {kLineBytes / bytes, role_.step()},
                    .swizzleBytes = kLineBytes};
      for (size_t axis : tensorMapAxesOf(op)) {
        map.sizes.push_back(extentOf(chain.middle, axis));
        map.byteStrides.push_back(op.getStrides()[axis] * bytes);
      }
      map.box.resize(map.sizes.size(), 1);
      maps_.push_back(b_.tensorMap(std::move(map)));
      stepBytes_ += role_.step() * matrix.lineBytes();
    }
  }

  void fill() const override {
    b_.commitCopies();
    b_.when(b_.thread().isZero(), [&] {
      for (int slot = 0; slot < role_.stages; ++slot) {
        full(group_.like(slot)).open(1 + (role_.middle.staged.empty() ? 0 : kWarpgroupThreads));
        mayFollow(group_.like(slot)).open(role_.threads() / kWarpThreads);
      }
      publishOpenedSignals(b_);
    });
    b_.barrier();
    b_.when(group_.isNonZero(), [&] {
      for (int turn = 0; turn < role_.stages - 1; ++turn)
        start(group_.like(turn));
    });
    awaitHeld();
  }

  void awaitHeld() const override {
    b_.awaitCopies(0);
    publishToTensorCores(b_);
    b_.barrier();
  }

  void open(Int turn) const override {
    b_.when(group_.isNonZero(), [&] {
      arrive(mayFollow(turn), /*condition=*/{});
      mayFollow(turn).await(roundOf(turn));
      start(turn + (role_.stages - 1));
    });
    full(turn).await(roundOf(turn));
    meetWarp(b_);
  }

  void noteScores(Int turn) const override { arrive(mayFollow(turn), group_.isZero()); }

private:
  Signal signal(Int turn, int kind) const {
    Value first = b_.advance(parts_.memory, b_.getI8Type(), parts_.layout.signals);
    return {b_, b_.advance(first, b_.getI64Type(), turn % role_.stages * 2 + kind)};
  }
  Signal full(Int turn) const { return signal(turn, 0); }
  Signal mayFollow(Int turn) const { return signal(turn, 1); }
  Int roundOf(Int turn) const { return turn / role_.stages & 1; }

  /// Once for the warp.
  void arrive(const Signal &signal, Value condition) const {
    meetWarp(b_);
    b_.when(b_.both(condition, (b_.thread() % kWarpThreads).isZero()), [&] { signal.arrive(); });
  }

  void start(Int turn) const {
    b_.when(turn < parts_.course.steps, [&] {
      Course::Step step = parts_.course.step(turn);
      b_.when(follower_.isZero(), [&] {
        full(turn).arriveExpecting(stepBytes_);
        for (size_t matrix = 0; matrix < maps_.size(); ++matrix)
          copy(matrix, step, turn);
      });
      if (role_.middle.staged.empty())
        return;
      parts_.middle.stage(step, turn, {kWarpgroupThreads, follower_});
      full(turn).arriveAfterCopies();
    });
  }

  void copy(size_t index, const Course::Step &step, Int turn) const {
    const StagedMatrix &matrix = role_.ring[index];
    Int none = turn.like(0), first = firstColumnOf(index);
    for (int column = 0; column < matrix.columns; column += kLineBytes / matrix.elementBytes()) {
      Index corner{(first ? first : none) + column};
      for (size_t axis : tensorMapAxesOf(matrix.op))
        corner.push_back(step.index[axis]);
      full(turn).copyBox(tileOf(index, turn).at(0, {none}, {none, column}), maps_[index], corner,
                         /*blocks=*/1);
    }
  }

  /// A thread's number in the second warpgroup, and the number of its own warpgroup.
  Int follower_, group_;
  Values maps_;
  int stepBytes_ = 0;
};

} // namespace

std::unique_ptr<Ring> createCopiedRing(const Ring::Parts &parts) {
  return std::make_unique<CopiedRing>(parts);
}

std::unique_ptr<Ring> createMappedRing(const Ring::Parts &parts, const kernel::Chain &chain) {
  return std::make_unique<MappedRing>(parts, chain);
}

} // namespace nf::ptx
