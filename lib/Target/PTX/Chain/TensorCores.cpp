// A chain's products on tensor cores. A thread has two neighbours in each 8x8 block of sums, which
// is also how the next product wants its left operand, so feeds never leave their registers.
#include "../Product/Instructions.h"
#include "../Product/Multiplier.h"
#include "Cores.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace nf::ptx {
namespace {

/// A band is 16 held lines, of which a thread has two.
class TensorCores : public Cores {
public:
  TensorCores(KernelBuilder &b, const Role &role, Type element)
      : Cores(b, role, element, /*sharers=*/4), bands_(role.warpLines / kFragmentRows),
        depth_(kFragmentBytes / bytesOf(element)) {
    for (int line = 0; line < role.warpLines; line += 8)
      held.push_back({firstHeld_ + lane_ / 4, line});
    for (int line = 0; line < role.warpStep / 4; ++line)
      streamed.push_back({firstStreamed_ + lane_ % 4 * 2, line / 2 * 8 + line % 2});
  }

  void deposit(const Grid &sums, const SumTile &tile) const override {
    for (int band = 0; band < bands_; ++band)
      depositFragments(b_, gather(sums, band, 0, sums.front().size()), tile, {layer},
                       {firstHeld_, band * kFragmentRows}, lane_.like(0));
  }

protected:
  /// `count` numbers of both lines of a band, in the order of an instruction's sums.
  static Values gather(const Grid &grid, size_t band, size_t first, size_t count) {
    Values sums;
    for (size_t index = 0; index < 2 * count; ++index)
      sums.push_back(grid[2 * band + index / 2 % 2][first + index / 4 * 2 + index % 2]);
    return sums;
  }
  static void scatter(Grid &grid, size_t band, size_t first, ArrayRef<Value> sums) {
    for (auto [index, sum] : llvm::enumerate(sums))
      grid[2 * band + index / 2 % 2][first + index / 4 * 2 + index % 2] = sum;
  }

  /// The left operand for the lines of a step from `line` on.
  Values feedFragment(const Grid &feeds, int band, int line) const {
    Values own = gather(feeds, band, line / 4, depth_ / 4), words;
    // TF32 wants lines t and t + 4 of thread t, which has 2t and 2t + 1. The order of a sum is
    // free, so the right operand is read to match.
    if (element_.isF32())
      return rounded({own[0], own[2], own[1], own[3]});
    for (size_t first = 0; first < own.size(); first += 2) {
      Value pair = arith::TruncFOp::create(b_, VectorType::get(2, element_),
                                           b_.join(ArrayRef(own).slice(first, 2)));
      words.push_back(LLVM::BitcastOp::create(b_, b_.getI32Type(), pair));
    }
    return words;
  }

  Values rounded(Values words) const {
    if (element_.isF32())
      for (Value &word : words)
        word = roundToTF32(b_, word);
    return words;
  }

  int bands_;
  /// What one instruction sums over.
  int depth_;
};

class WarpCores : public TensorCores {
public:
  using TensorCores::TensorCores;

  Values keep(const OperandTile &tile, int width) const override {
    Values words;
    for (int column = 0; column < width; column += depth_)
      llvm::append_range(words, readHeld(tile, column));
    return words;
  }

  void score(const OperandTile &heldTile, ArrayRef<Value> kept, const OperandTile &step, int width,
             Grid &scores) const override {
    size_t words = size_t{4} * bands_;
    for (int column = 0; column < width; column += depth_) {
      Values left = kept.empty() ? readHeld(heldTile, column)
                                 : Values(kept.slice(column / depth_ * words, words));
      for (int line = 0; line < role_.warpStep; line += kFragmentRows) {
        Value address = step.at(0, {firstStreamed_ + lane_ / 16 * 8 + lane_ % 8, line},
                                {lane_ / 8 % 2 * (depth_ / 2), column});
        multiply(left, rounded(loadMatrices(b_, address, /*transposes=*/false)), line, scores);
      }
    }
  }

  void accumulate(const Grid &feeds, const OperandTile &step, Grid &sums) const override {
    for (int line = 0; line < role_.warpStep; line += depth_) {
      Values left;
      for (int band = 0; band < bands_; ++band)
        llvm::append_range(left, feedFragment(feeds, band, line));
      for (int column = 0; column < std::ssize(sums.front()) * sharers; column += kFragmentRows)
        multiply(left, readAcross(step, line, column), column, sums);
    }
  }

private:
  Values readHeld(const OperandTile &tile, int column) const {
    Values words;
    for (int line = 0; line < role_.warpLines; line += kFragmentRows) {
      Value address =
          tile.at(0, {firstHeld_ + lane_ % 16, line}, {lane_ / 16 * (depth_ / 2), column});
      llvm::append_range(words, loadMatrices(b_, address, /*transposes=*/false));
    }
    return rounded(words);
  }

  /// A right operand of 16 columns that is summed over lines.
  Values readAcross(const OperandTile &step, int line, int column) const {
    if (!element_.isF32())
      return loadMatrices(b_,
                          step.at(0, {firstStreamed_ + lane_ % 16, line}, {lane_ / 16 * 8, column}),
                          /*transposes=*/true);
    Values words;
    for (int word = 0; word < 4; ++word)
      words.push_back(b_.load(element_, step.at(0, {streamed.front().base, line + word % 2},
                                                {lane_ / 4, column + word / 2 * 8})));
    return rounded(words);
  }

  /// Every band times 16 columns of sums, from `first` on.
  void multiply(ArrayRef<Value> left, ArrayRef<Value> right, int first, Grid &sums) const {
    for (size_t band = 0; band < left.size() / 4; ++band) {
      for (size_t half = 0; half < 2; ++half) {
        size_t own = first / 4 + 2 * half;
        scatter(sums, band, own,
                multiplyFragments(b_, element_, left.slice(4 * band, 4), right.slice(2 * half, 2),
                                  gather(sums, band, own, 2)));
      }
    }
  }
};

/// Four warps multiply together, with one band each, and read shared memory by descriptors.
class WarpgroupCores : public TensorCores {
public:
  WarpgroupCores(KernelBuilder &b, const Role &role, Type element)
      : TensorCores(b, role, element),
        // The shuffle shows the assembler that a warp agrees on this.
        groupsFirst_(b, b.readThread((b.thread() / kWarpgroupThreads * kWarpgroupRows).value(),
                                     lane_.like(0))) {}

  void score(const OperandTile &heldTile, ArrayRef<Value>, const OperandTile &step, int width,
             Grid &scores) const override {
    auto matrixOf = [&](const OperandTile &tile, Int line, int column) {
      int byte = column * bytesOf(element_);
      return SharedMatrix::at(b_, tile.at(0, {line}, {line.like(0)}), false, tile.panelBytes())
          .advanced(byte / kLineBytes * tile.panelBytes() + byte % kLineBytes);
    };
    Values sums;
    fenceSums(b_);
    for (int column = 0; column < width; column += depth_) {
      SharedMatrix left = matrixOf(heldTile, groupsFirst_, column);
      SharedMatrix right = matrixOf(step, lane_.like(0), column);
      sums = column == 0 ? startProduct(b_, element_, left, right, role_.warpStep)
                         : startMultiplying(b_, element_, left, right, sums);
    }
    commitMultiplications(b_);
    scatter(scores, 0, 0, sums);
  }

  void accumulate(const Grid &feeds, const OperandTile &step, Grid &sums) const override {
    Values words, own = gather(sums, 0, 0, sums.front().size());
    for (int line = 0; line < role_.warpStep; line += depth_)
      llvm::append_range(words, feedFragment(feeds, 0, line));
    fenceRegisters(b_, own, words);
    Int none = lane_.like(0);
    SharedMatrix right = SharedMatrix::at(b_, step.at(0, {none}, {none}), true, step.panelBytes());
    for (int line = 0; line < role_.warpStep; line += depth_)
      own = startMultiplying(b_, element_, ArrayRef(words).slice(line / 4, 4),
                             right.advanced(line * kLineBytes), own);
    commitMultiplications(b_);
    scatter(sums, 0, 0, own);
  }

  void await(MutableArrayRef<Grid> grids) const override {
    if (!grids.empty())
      refill(grids, awaitMultiplications(b_, 0, flatten(grids)));
  }

private:
  Int groupsFirst_;
};

} // namespace

std::unique_ptr<Cores> createTensorCores(KernelBuilder &b, const Role &role, Type element,
                                         Unit unit) {
  if (unit == Unit::WGMMA)
    return std::make_unique<WarpgroupCores>(b, role, element);
  return std::make_unique<WarpCores>(b, role, element);
}

} // namespace nf::ptx
