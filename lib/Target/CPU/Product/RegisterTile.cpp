#include "RegisterTile.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace nf::cpu {

Value multiplyWords(KernelBuilder &b, Multiplier multiplier, Value left, Value right,
                    Value addend) {
  if (multiplier == Multiplier::FMA)
    return b.multiplyAdd(left, right, addend);
  auto type = cast<VectorType>(addend.getType());
  auto halves = [&](Value words) -> Value {
    return LLVM::BitcastOp::create(b, VectorType::get(2 * type.getNumElements(), b.getBF16Type()),
                                   words);
  };
  return b.call(kPairsIntrinsic, type, {addend, halves(right), halves(left)});
}

int64_t columnOfVector(const ProductSchedule &schedule, int64_t index) {
  int64_t perFeed = schedule.tileVectors / schedule.feeds();
  return index / perFeed * schedule.blockColumns + index % perFeed * schedule.lanes;
}

void addToSums(KernelBuilder &b, const ProductSchedule &schedule, const Values &tile,
               const Matrix &sums, Value isFirst) {
  auto write = [&](bool adds) {
    for (int64_t index = 0; index < std::ssize(tile); ++index) {
      Value vector = tile[index];
      Value pointer = sums.at(index / schedule.tileVectors,
                              columnOfVector(schedule, index % schedule.tileVectors));
      if (adds)
        vector = arith::AddFOp::create(b, b.load(vector.getType(), pointer), vector);
      b.store(vector, pointer);
    }
  };
  b.when(isFirst, [&] { write(false); }, [&] { write(true); });
}

static void withOneOf(KernelBuilder &b, ArrayRef<int64_t> heights, Int rows,
                      function_ref<void(int64_t)> body) {
  if (heights.size() == 1)
    return body(heights[0]);
  b.when(
      b.size(heights[1]) < rows, [&] { body(heights[0]); },
      [&] { withOneOf(b, heights.drop_front(), rows, body); });
}

void withTileHeight(KernelBuilder &b, const ProductSchedule &schedule, Int rows,
                    function_ref<void(int64_t)> body) {
  withOneOf(b, schedule.tileHeights, rows, body);
}

void multiplyInRegisters(KernelBuilder &b, const ProductSchedule &schedule, int64_t height,
                         const TileWork &work) {
  Type vector = VectorType::get(schedule.lanes, schedule.word);
  int64_t width = schedule.tileVectors;
  // Lower tiles run only at the edge, and are not worth the time to compile them unrolled.
  int64_t turn = height == schedule.tileRows() ? schedule.turnSteps : 1;
  Values zeros(height * width, b.zero(vector));
  Values tile = b.loop({b.size(0), work.steps}, b.size(turn), zeros, [&](Int first, Values sums) {
    if (work.lookahead && height == schedule.tileRows())
      work.lookahead->fetchSome();
    Matrix left = work.left.from(b.size(0), first), panel = work.panel.from(first, b.size(0));
    for (int64_t step = 0; step < turn; ++step) {
      Values right;
      for (int64_t index = 0; index < width; ++index)
        right.push_back(b.load(vector, panel.at(step, index * schedule.lanes)));
      for (int64_t row = 0; row < height; ++row) {
        Value factor = b.spread(b.load(schedule.word, left.at(row, step)), schedule.lanes);
        for (int64_t index = 0; index < width; ++index) {
          Value &sum = sums[row * width + index];
          sum = multiplyWords(b, schedule.multiplier, factor, right[index], sum);
        }
      }
    }
    return sums;
  });
  addToSums(b, schedule, tile, work.sums, work.isFirst);
}

} // namespace nf::cpu
