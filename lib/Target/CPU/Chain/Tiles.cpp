#include "Tiles.h"

#include "../Combine.h"
#include "../Product/RegisterTile.h"

using namespace mlir;

namespace nf::cpu {

Values multiply(KernelBuilder &b, const ChainSchedule &schedule, const ChainTile &tile) {
  auto addSteps = [&](Int first, int64_t count, Values sums) {
    Value factors = b.advance(tile.factors, schedule.word, first * tile.stepPitch);
    for (int64_t step = 0; step < count; ++step) {
      Values vectors;
      for (int64_t index = 0; index < tile.vectors; ++index)
        vectors.push_back(tile.vectorAt(first, step, index));
      Value *sum = sums.begin();
      for (int64_t row = 0; row < tile.rows; ++row) {
        Int offset = b.size(row * tile.rowPitch + step * tile.stepPitch);
        Value factor = b.spread(b.load(schedule.word, b.advance(factors, schedule.word, offset)),
                                schedule.lanes);
        for (Value vector : vectors) {
          *sum = multiplyWords(b, schedule.multiplier, factor, vector, *sum);
          ++sum;
        }
      }
    }
    return sums;
  };
  int64_t rest = tile.steps.length().constant().value_or(0) % tile.turn;
  Range turns{tile.steps.begin, tile.steps.end - rest};
  Values sums(tile.rows * tile.vectors, b.zero(VectorType::get(schedule.lanes, schedule.word)));
  sums = b.loop(turns, b.size(tile.turn), sums, [&](Int first, Values running) {
    if (tile.lookahead)
      tile.lookahead->fetchSome();
    return addSteps(first, tile.turn, std::move(running));
  });
  return addSteps(turns.end, rest, sums);
}

void accumulate(const Values &tile, int64_t rows, const Matrix &sums, Value factors) {
  KernelBuilder &b = *sums.b;
  auto type = cast<VectorType>(tile.front().getType());
  int64_t lanes = type.getNumElements(), vectors = std::ssize(tile) / rows;
  for (int64_t row = 0; row < rows; ++row) {
    Value factor;
    if (factors)
      factor = b.spread(b.load(sums.word, b.advance(factors, sums.word, b.size(row))), lanes);
    for (int64_t index = 0; index < vectors; ++index) {
      Value pointer = sums.at(row, index * lanes);
      Real before(b, b.load(type, pointer)), more(b, tile[row * vectors + index]);
      b.store(factor ? before.times({b, factor}, more) : before + more, pointer);
    }
  }
}

int64_t vectorsAcross(const ChainSchedule &schedule, int64_t width, int64_t rows) {
  constexpr int64_t kMostVectors = 8;
  int64_t vectors = llvm::divideCeilSigned(width, schedule.lanes);
  int64_t most = std::min(schedule.accumulators / rows, kMostVectors);
  return llvm::divideCeilSigned(vectors, llvm::divideCeilSigned(vectors, most));
}

} // namespace nf::cpu
