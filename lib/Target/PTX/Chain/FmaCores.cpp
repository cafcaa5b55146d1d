// Exact products in a chain. A warp is four groups of eight threads. A group has a few held lines,
// and its threads take every eighth line of a step, and 16 of each 128 bytes of an output's width.
#include "../Product/Instructions.h"
#include "Cores.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace nf::ptx {
namespace {

constexpr int kGroupThreads = kLineBytes / kAccessBytes;

class FmaCores : public Cores {
public:
  FmaCores(KernelBuilder &b, const Role &role, Type element, Value feeds)
      : Cores(b, role, element, kGroupThreads), lanes_(kAccessBytes / bytesOf(element)),
        lines_(role.warpLines * kGroupThreads / kWarpThreads),
        ownColumn_(lane_ % kGroupThreads * lanes_),
        feeds_(b.advance(feeds, element,
                         b.thread() / kWarpThreads * (int64_t{role.warpLines} * role.warpStep))) {
    for (int line = 0; line < lines_; ++line)
      held.push_back({firstHeld_ + lane_ / kGroupThreads * lines_, line});
    for (int line = 0; line < role.warpStep; line += kGroupThreads)
      streamed.push_back({firstStreamed_ + lane_ % kGroupThreads, line});
  }

  void score(const OperandTile &heldTile, ArrayRef<Value>, const OperandTile &step, int width,
             Grid &scores) const override {
    repeat(width, lanes_, scores, [&](Int column) {
      auto readAll = [&](const OperandTile &tile, ArrayRef<Coordinate> lines) {
        return llvm::map_to_vector(lines,
                                   [&](Coordinate line) { return read(tile, line, {column}); });
      };
      Values left = readAll(heldTile, held), right = readAll(step, streamed);
      for (int lane = 0; lane < lanes_; ++lane)
        for (auto [own, line] : llvm::zip_equal(left, scores))
          for (auto [other, sum] : llvm::zip_equal(right, line))
            sum = math::FmaOp::create(b_, b_.lane(own, lane), b_.lane(other, lane), sum);
    });
  }

  /// Each thread needs all the feeds of its group, so they pass through shared memory.
  void accumulate(const Grid &feeds, const OperandTile &step, Grid &sums) const override {
    auto slotOf = [&](Int first, Int thread) {
      return b_.advance(feeds_, element_,
                        (first * (kWarpThreads / kGroupThreads) + thread) * lines_);
    };
    meetWarp(b_);
    for (auto [index, line] : llvm::enumerate(streamed)) {
      Values own = llvm::map_to_vector(feeds, [index](const Values &all) { return all[index]; });
      b_.store(b_.join(own), slotOf(lane_.like(line.shift), lane_));
    }
    meetWarp(b_);

    repeat(role_.warpStep, kGroupThreads, sums, [&](Int first) {
      Value group = slotOf(first, lane_ / kGroupThreads * kGroupThreads);
      for (int line = 0; line < kGroupThreads; ++line) {
        Value factors = b_.load(VectorType::get(lines_, element_),
                                b_.advance(group, element_, int64_t{line} * lines_));
        for (int column = 0; column < std::ssize(sums.front()); column += lanes_) {
          Value pack =
              read(step, {firstStreamed_ + first, line}, {ownColumn_, column * kGroupThreads});
          for (int own = 0; own < lines_; ++own)
            for (int lane = 0; lane < lanes_; ++lane)
              sums[own][column + lane] = math::FmaOp::create(
                  b_, b_.lane(factors, own), b_.lane(pack, lane), sums[own][column + lane]);
        }
      }
    });
  }

  void deposit(const Grid &sums, const SumTile &tile) const override {
    for (auto [line, own] : llvm::zip_equal(held, sums))
      for (int column = 0; column < std::ssize(own); column += lanes_)
        tile.store({layer}, line, {ownColumn_, column * kGroupThreads},
                   b_.join(ArrayRef(own).slice(column, lanes_)));
  }

private:
  Value read(const OperandTile &tile, Coordinate line, Coordinate column) const {
    return b_.load(lanesOf(element_, lanes_), tile.at(0, line, column));
  }

  /// A loop whose body updates `grid`.
  void repeat(int end, int stride, Grid &grid, function_ref<void(Int)> body) const {
    refill(grid, b_.loop(lane_.like(0), lane_.like(end), lane_.like(stride), flatten(grid),
                         [&](Int index, const Values &carried) {
                           refill(grid, carried);
                           body(index);
                           return flatten(grid);
                         }));
  }

  /// The elements of an access, and the held lines of a thread.
  int lanes_, lines_;
  Int ownColumn_;
  Value feeds_;
};

} // namespace

std::unique_ptr<Cores> createFmaCores(KernelBuilder &b, const Role &role, Type element,
                                      Value feeds) {
  return std::make_unique<FmaCores>(b, role, element, feeds);
}

} // namespace nf::ptx
