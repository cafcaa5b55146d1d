#include "ChainKernel.h"

#include "../Product/Multiplier.h"
#include "Ring.h"

using namespace mlir;

namespace nf::ptx {
namespace {

class RoleKernel {
public:
  RoleKernel(KernelBuilder &b, const kernel::Chain &chain, const ChainSchedule &schedule,
             const Role &role, Int block, Value memory)
      : b_(b), chain_(chain), schedule_(schedule), role_(role), memory_(memory),
        layout_(schedule.layoutOf(role)), course_(b, chain, schedule, role, block),
        staging_(b, role, course_),
        cores_(schedule.unit == Unit::FMA
                   ? createFmaCores(b, role, chain.feedType(), at(layout_.feeds))
                   : createTensorCores(b, role, chain.feedType(), schedule.unit)),
        middle_(b, chain, role, course_, *cores_,
                llvm::map_to_vector(layout_.staged, [&](int offset) { return at(offset); }),
                /*isExact=*/schedule.unit == Unit::FMA),
        kept_(role.scores.size()) {
    Ring::Parts parts{b, role, layout_, memory, course_, middle_};
    ring_ = schedule.unit == Unit::WGMMA ? createMappedRing(parts, chain) : createCopiedRing(parts);
    if (!chain.weight)
      return;
    // Exact weights take the very values that the backward pass will compute again.
    Exponent exponent(chain.weight);
    bool isExact = schedule.unit == Unit::FMA;
    weighed_ = isExact ? chain.weight->getOperand(0) : exponent.value;
    softmax_.emplace(b, *cores_, isExact ? 1 : exponent.scale);
  }

  void emit(const SplitBuffers *buffers) {
    // The sums of each output, and then the softmax's state.
    SmallVector<Grid> state;
    for (const Role::Output &output : role_.outputs)
      state.push_back(cores_->zeroSums(role_.columnsOf(output)));
    if (softmax_)
      state.push_back(softmax_->start(sumTypeOf(chain_.feedType())));

    start();
    Int first = course_.steps.like(0);
    refill(state, b_.loop(first, course_.steps, first.like(1), flatten(state),
                          [&](Int turn, const Values &carried) {
                            refill(state, carried);
                            return takeStep(turn, state);
                          }));
    b_.awaitCopies(0);

    Grid statistics = softmax_ ? softmax_->finish(state.back()) : Grid();
    for (auto [output, sums] : llvm::zip(role_.outputs, state))
      Results(b_, chain_, schedule_, role_, output, buffers)
          .finishBlock(course_, *cores_, sums, statistics, memory_);
  }

private:
  Value at(int offset) const { return b_.advance(memory_, b_.getI8Type(), offset); }
  OperandTile tileAt(int offset, const StagedMatrix &matrix, int lines) const {
    return {b_, matrix.elementBytes(), lines, matrix.lineBytes(), /*slots=*/1, at(offset)};
  }
  OperandTile heldTile(size_t score) const {
    return tileAt(layout_.held[score], role_.scores[score].held, role_.heldLines());
  }

  void start() {
    if (!role_.takesChunks)
      for (auto [index, score] : llvm::enumerate(role_.scores))
        staging_.copyHeld(score.held, {}, heldTile(index));
    ring_->fill();
    if (!role_.keepsHeld)
      return;
    ring_->awaitHeld();
    for (auto [index, score] : llvm::enumerate(role_.scores))
      kept_[index] = cores_->keep(heldTile(index), score.held.width());
  }

  Values takeStep(Int turn, ArrayRef<Grid> state) {
    ring_->open(turn);
    Course::Step step = course_.step(turn);
    auto compute = [&](bool isWhole) { return computeStep(step, turn, isWhole, state); };
    // Beside products this slow, masks cost too little to be worth a second copy of the code.
    if (schedule_.unit == Unit::FMA || role_.takesChunks)
      return compute(false);
    return b_.choose(step.isWhole, [&] { return compute(true); }, [&] { return compute(false); });
  }

  Values computeStep(const Course::Step &step, Int turn, bool isWhole, ArrayRef<Grid> before) {
    SmallVector<Grid> state(before), scores(role_.scores.size(), cores_->zeroScores());
    Middle::Elements elements(middle_, step, turn, isWhole);
    for (auto [index, score] : llvm::enumerate(role_.scores)) {
      if (role_.takesChunks)
        scoreInChunks(index, step, scores[index]);
      else
        cores_->score(heldTile(index), kept_[index], ring_->tileOf(score.tile, turn),
                      score.held.width(), scores[index]);
    }
    cores_->await(scores);
    ring_->noteScores(turn);
    elements.defineScores(scores);

    if (softmax_) {
      Grid weights = elements.exponents(weighed_);
      softmax_->weigh(weights, state.back(), state.front());
      elements.defineWeights(weights);
    }

    SmallVector<Grid> feeds = elements.feeds();
    for (auto [output, feed, sums] : llvm::zip(role_.outputs, feeds, state))
      cores_->accumulate(feed, ring_->tileOf(output.tile, turn), sums);
    cores_->await(MutableArrayRef(state).take_front(feeds.size()));
    return flatten(state);
  }

  void scoreInChunks(size_t index, const Course::Step &step, Grid &scores) {
    const Role::Score &score = role_.scores[index];
    OperandTile held = heldTile(index);
    OperandTile streamed = tileAt(layout_.streamed[index], score.streamed, role_.step());
    auto takeChunk = [&](Int column, const Values &carried) {
      b_.barrier();
      staging_.copyHeld(score.held, column, held);
      staging_.copyStep(score.streamed, step, column, streamed);
      b_.commitCopies();
      b_.awaitCopies(0);
      b_.barrier();
      refill(scores, carried);
      cores_->score(held, {}, streamed, score.held.columns, scores);
      return flatten(scores);
    };
    Int first = course_.steps.like(0);
    refill(scores, b_.loop(first, first.like(score.held.width()), first.like(score.held.columns),
                           flatten(scores), takeChunk));
  }

  KernelBuilder &b_;
  const kernel::Chain &chain_;
  const ChainSchedule &schedule_;
  const Role &role_;
  Value memory_;
  SharedLayout layout_;
  Course course_;
  Staging staging_;
  std::unique_ptr<Cores> cores_;
  Middle middle_;
  std::unique_ptr<Ring> ring_;
  /// For each score, with Role::keepsHeld.
  SmallVector<Values, 2> kept_;
  /// With a weight: the value of the middle that the softmax takes.
  Value weighed_;
  std::optional<Softmax> softmax_;
};

} // namespace

void emitRole(KernelBuilder &b, const kernel::Chain &chain, const ChainSchedule &schedule,
              const Role &role, Int block, Value memory, const SplitBuffers *buffers) {
  RoleKernel(b, chain, schedule, role, block, memory).emit(buffers);
}

} // namespace nf::ptx
