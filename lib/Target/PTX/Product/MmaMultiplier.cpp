// Products on a warp's tensor cores, by `ldmatrix` and `mma.sync`.
#include "Instructions.h"
#include "Multiplier.h"

using namespace mlir;

namespace nf::ptx {
namespace {

class MmaMultiplier : public Multiplier {
public:
  MmaMultiplier(KernelBuilder &b, const ProductSchedule &schedule, Type element)
      : Multiplier(b, schedule, element, kFragmentBytes) {}

  bool readsAhead() const override { return true; }

  Values read(const OperandTile &lhs, const OperandTile &rhs, int slice) const override {
    Coordinate depth{firstDepth_, slice * sliceDepth_};
    Values words;
    for (int row = 0; row < warpRows_; row += kFragmentRows)
      llvm::append_range(words, readFragment(lhs, 0, {firstRow_, row}, depth, /*isLeft=*/true));
    for (int feed = 0; feed < feeds_; ++feed)
      for (int column = 0; column < warpColumns_; column += kFragmentRows)
        llvm::append_range(
            words, readFragment(rhs, feed, {firstColumn_, column}, depth, /*isLeft=*/false));
    return words;
  }

  void multiply(ArrayRef<Value> slice, Values &sums) const override {
    Values words(slice);
    if (element_.isF32())
      for (Value &word : words)
        word = roundToTF32(b_, word);
    size_t down = warpRows_ / kFragmentRows, across = feeds_ * warpColumns_ / 8;
    ArrayRef<Value> left = ArrayRef(words).take_front(4 * down);
    ArrayRef<Value> right = ArrayRef(words).drop_front(4 * down);
    for (size_t row = 0; row < down; ++row) {
      for (size_t column = 0; column < across; ++column) {
        MutableArrayRef<Value> own = MutableArrayRef(sums).slice(4 * (row * across + column), 4);
        llvm::copy(multiplyFragments(b_, element_, left.slice(4 * row, 4),
                                     right.slice(2 * column, 2), own),
                   own.begin());
      }
    }
  }

  void deposit(ArrayRef<Value> sums, const SumTile &tile) const override {
    size_t count = kFragmentRows * warpColumns_ / kWarpThreads;
    for (int row = 0; row < warpRows_; row += kFragmentRows) {
      for (int feed = 0; feed < feeds_; ++feed) {
        depositFragments(b_, sums.take_front(count), tile, {firstLayer_, feed}, {firstRow_, row},
                         firstColumn_);
        sums = sums.drop_front(count);
      }
    }
  }

private:
  /// Sixteen rows of a slice are four matrices of 8 rows by 16 bytes. The left operand's go down
  /// first; the right operand's go along the depth first, as each instruction takes 8 of its rows.
  Values readFragment(const OperandTile &tile, int feed, Coordinate row, Coordinate depth,
                      bool isLeft) const {
    int half = sliceDepth_ / 2;
    auto cornerOf = [&](auto matrix) {
      auto low = matrix % 2, high = matrix / 2;
      return std::pair((isLeft ? low : high) * 8, (isLeft ? high : low) * half);
    };
    if (tile.isAcrossRows() && element_.isF32()) {
      Values words;
      for (int matrix = 0; matrix < 4; ++matrix) {
        auto [down, along] = cornerOf(matrix);
        words.push_back(
            b_.load(b_.getI32Type(), tile.at(feed, {row.base + lane_ / 4, row.shift + down},
                                             {depth.base + lane_ % 4, depth.shift + along})));
      }
      return words;
    }
    auto [down, along] = cornerOf(lane_ / 8);
    Int &line = tile.isAcrossRows() ? along : down;
    line = line + lane_ % 8;
    return loadMatrices(
        b_, tile.at(feed, {row.base + down, row.shift}, {depth.base + along, depth.shift}),
        tile.isAcrossRows());
  }
};

} // namespace

std::unique_ptr<Multiplier> createMmaMultiplier(KernelBuilder &b, const ProductSchedule &schedule,
                                                Type element) {
  return std::make_unique<MmaMultiplier>(b, schedule, element);
}

} // namespace nf::ptx
