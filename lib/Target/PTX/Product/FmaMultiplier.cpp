// Exact products: each thread has a small grid of sums, and adds outer products to it.
#include "Multiplier.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace nf::ptx {
namespace {

/// A thread's rows of one operand. They come in runs that one access reads, and neighbouring
/// threads have neighbouring runs.
struct OwnRows {
  OwnRows(const OperandSchedule &operand, int accessLanes, Int first, int rows, Int thread,
          int threads)
      : count(rows / threads), run(operand.packing.isAcrossRows ? std::min(count, accessLanes) : 1),
        pitch(run * threads), first(first + thread * run) {}

  Coordinate operator[](int index) const { return {first, index / run * pitch + index % run}; }

  int count, run, pitch;
  Int first;
};

class FmaMultiplier : public Multiplier {
public:
  FmaMultiplier(KernelBuilder &b, const ProductSchedule &schedule, Type element)
      : Multiplier(b, schedule, element, kAccessBytes), across_(warpRows_ >= 16 ? 8 : warpColumns_),
        rows_(schedule.lhs, sliceDepth_, firstRow_, warpRows_, lane_ / across_,
              kWarpThreads / across_),
        columns_(schedule.rhs, sliceDepth_, firstColumn_, warpColumns_, lane_ % across_, across_) {}

  bool readsAhead() const override { return false; }

  Values read(const OperandTile &lhs, const OperandTile &rhs, int slice) const override {
    Coordinate depth{firstDepth_, slice * sliceDepth_};
    Values elements = readRows(lhs, 0, rows_, depth);
    for (int feed = 0; feed < feeds_; ++feed)
      llvm::append_range(elements, readRows(rhs, feed, columns_, depth));
    return elements;
  }

  void multiply(ArrayRef<Value> slice, Values &sums) const override {
    int columns = feeds_ * columns_.count;
    for (int depth = 0; depth < sliceDepth_; ++depth) {
      for (int row = 0; row < rows_.count; ++row) {
        for (int column = 0; column < columns; ++column) {
          Value &sum = sums[row * columns + column];
          sum = math::FmaOp::create(b_, slice[row * sliceDepth_ + depth],
                                    slice[(rows_.count + column) * sliceDepth_ + depth], sum);
        }
      }
    }
  }

  void deposit(ArrayRef<Value> sums, const SumTile &tile) const override {
    for (int row = 0; row < rows_.count; ++row) {
      for (int feed = 0; feed < feeds_; ++feed) {
        for (int column = 0; column < columns_.count; column += columns_.run) {
          tile.store({firstLayer_, feed}, rows_[row], columns_[column],
                     b_.join(sums.take_front(columns_.run)));
          sums = sums.drop_front(columns_.run);
        }
      }
    }
  }

private:
  /// By row, then by depth.
  Values readRows(const OperandTile &tile, int feed, const OwnRows &rows, Coordinate depth) const {
    int along = tile.isAcrossRows() ? 1 : sliceDepth_, lanes = along * rows.run;
    Values elements(static_cast<size_t>(rows.count) * sliceDepth_);
    for (int step = 0; step < sliceDepth_; step += along) {
      for (int row = 0; row < rows.count; row += rows.run) {
        Value pack = b_.load(lanesOf(element_, lanes), tile.at(feed, rows[row], depth + step));
        for (int lane = 0; lane < lanes; ++lane)
          elements[(row + lane / along) * sliceDepth_ + step + lane % along] = b_.lane(pack, lane);
      }
    }
    return elements;
  }

  /// The threads of a warp that have the same rows.
  int across_;
  OwnRows rows_, columns_;
};

} // namespace

std::unique_ptr<Multiplier> createFmaMultiplier(KernelBuilder &b, const ProductSchedule &schedule,
                                                Type element) {
  return std::make_unique<FmaMultiplier>(b, schedule, element);
}

} // namespace nf::ptx
