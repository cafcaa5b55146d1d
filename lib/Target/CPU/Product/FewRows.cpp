#include "FewRows.h"

#include "RegisterTile.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace nf::cpu {
namespace {

/// The lines that are read side by side. The first cache holds so many even if they share a set.
constexpr int64_t kLinesAtOnce = 8;

/// The sums of neighbouring lanes, of one vector and then of the other.
Value addNeighbours(KernelBuilder &b, Value first, Value second, int64_t count) {
  auto alternate = [&](int64_t start) -> Value {
    SmallVector<int64_t> picks;
    for (int64_t lane = 0; lane < count; ++lane)
      picks.push_back(start + 2 * lane);
    return vector::ShuffleOp::create(b, first, second, picks);
  };
  Value even = alternate(0), odd = alternate(1);
  return arith::AddFOp::create(b, even, odd);
}

void setOrAdd(KernelBuilder &b, Value vector, Value pointer, Value isFirst) {
  Value sum = arith::AddFOp::create(b, b.load(vector.getType(), pointer), vector);
  b.store(b.select(isFirst, vector, sum), pointer);
}

/// Adds the products of each of `left` with each of `right` to `tile`, which is in that order.
Values multiplyEach(KernelBuilder &b, const ProductSchedule &schedule, const Values &left,
                    const Values &right, Values tile) {
  Value *sum = tile.begin();
  for (Value factor : left)
    for (Value other : right) {
      *sum = multiplyWords(b, schedule.multiplier, factor, other, *sum);
      ++sum;
    }
  return tile;
}

/// A tile's vectors, for one feed after the other, given the words of all feeds by position.
Values byFeed(int64_t positions, function_ref<Values(int64_t)> wordsAt) {
  Values vectors;
  for (int64_t position = 0; position < positions; ++position) {
    Values words = wordsAt(position);
    vectors.resize(positions * words.size());
    for (auto [feed, word] : llvm::enumerate(words))
      vectors[feed * positions + position] = word;
  }
  return vectors;
}

/// The vectors of partial sums for `height` rows and the tile's columns from `column` on.
Values dotTile(const Operand &right, const FewRowsWork &work, const Matrix &left, int64_t height,
               Int column) {
  KernelBuilder &b = right.builder();
  const ProductSchedule &schedule = right.schedule();
  Type vector = VectorType::get(schedule.lanes, schedule.word);
  int64_t width = schedule.tileColumns(), length = right.packLength();
  Range inner = work.depth.inner;
  Values zeros(height * schedule.tileVectors, b.zero(vector));

  auto multiply = [&] {
    // Columns past the end repeat the last, and their sums are never read.
    std::vector<Operand::Line> lines;
    for (int64_t index = 0; index < width; ++index)
      lines.push_back(right.line(work.depth, (column + index).min(work.columns.end - 1)));
    auto addPack = [&](Int first, Int count, const Values &tile) {
      Values columns = byFeed(width, [&](int64_t index) {
        right.prefetch(lines[index], first, width);
        return right.words(lines[index], first, count);
      });
      Matrix from = left.from(b.size(0), (first - inner.begin) / schedule.depthPerStep());
      Values rows;
      for (int64_t row = 0; row < height; ++row)
        rows.push_back(b.load(vector, from.at(row, 0)));
      return multiplyEach(b, schedule, rows, columns, tile);
    };
    Int split = inner.end - (inner.length() & (length - 1));
    Values tile = b.loop({inner.begin, split}, b.size(length), zeros, [&](Int first, Values sums) {
      return addPack(first, b.size(length), sums);
    });
    if (mod(schedule.innerDepth(), length) == 0)
      return tile;
    return b.branch(
        split < inner.end, [&] { return addPack(split, inner.end - split, tile); },
        [&] { return tile; });
  };
  return b.branch(inner.begin < inner.end, multiply, [&] { return zeros; });
}

/// Adds `steps` to `sums`, for `height` rows and `packs` vectors of `count` columns each.
void scaledRowsTile(const Operand &right, const Depth &depth, Range steps, const Matrix &left,
                    const Matrix &sums, int64_t height, Int column, int64_t packs, Int count) {
  KernelBuilder &b = right.builder();
  const ProductSchedule &schedule = right.schedule();
  Values pointers, tile;
  for (int64_t row = 0; row < height; ++row)
    for (int64_t feed = 0; feed < schedule.feeds(); ++feed)
      for (int64_t pack = 0; pack < packs; ++pack) {
        pointers.push_back(sums.at(row, feed * schedule.blockColumns + pack * schedule.lanes));
        tile.push_back(b.load(VectorType::get(schedule.lanes, schedule.word), pointers.back()));
      }
  auto addStep = [&](Int step, const Values &running) {
    Operand::Line line = right.line(depth, depth.inner.begin + step * schedule.depthPerStep());
    Values columns = byFeed(packs, [&](int64_t pack) {
      // With so little arithmetic, the processor's own prefetcher is ahead, and these only cost.
      if (height > 1)
        right.prefetch(line, column + pack * schedule.lanes, kLinesAtOnce);
      return right.words(line, column + pack * schedule.lanes, count);
    });
    Values factors;
    for (int64_t row = 0; row < height; ++row)
      factors.push_back(
          b.spread(b.load(schedule.word, left.at(b.size(row), step)), schedule.lanes));
    return multiplyEach(b, schedule, factors, columns, running);
  };
  auto inLoop = [&] { return b.loop(steps, b.size(1), tile, addStep); };
  // A load that jumps from line to line sends the processor's prefetcher after the wrong ones.
  auto unrolled = [&] {
    Values running = tile;
    for (int64_t step = 0; step < kLinesAtOnce; ++step)
      running = addStep(steps.begin + step, running);
    return running;
  };
  tile = packs * schedule.lanes < schedule.tileColumns()
             ? inLoop()
             : b.branch(steps.length() < b.size(kLinesAtOnce), inLoop, unrolled);
  for (auto [vector, pointer] : llvm::zip(tile, pointers))
    b.store(vector, pointer);
}

void forEachRowTile(KernelBuilder &b, const ProductSchedule &schedule, Int rows,
                    function_ref<void(Int row, int64_t height)> body) {
  b.forEach(rows, schedule.tileRows(), [&](Int row) {
    withTileHeight(b, schedule, rows - row, [&](int64_t height) { body(row, height); });
  });
}

} // namespace

Value sumEach(KernelBuilder &b, Values vectors, int64_t lanes) {
  int64_t count = std::ssize(vectors);
  for (int64_t left = count / 2; left > 0; left /= 2)
    for (int64_t index = 0; index < left; ++index)
      vectors[index] = addNeighbours(b, vectors[2 * index], vectors[2 * index + 1], lanes);
  for (; lanes > count; lanes /= 2)
    vectors[0] = addNeighbours(b, vectors[0], vectors[0], lanes / 2);
  return vectors[0];
}

void multiplyByDots(const Operand &right, const FewRowsWork &work) {
  KernelBuilder &b = right.builder();
  const ProductSchedule &schedule = right.schedule();
  int64_t width = schedule.tileColumns();
  b.forEach(work.columns, b.size(width), [&](Int column) {
    forEachRowTile(b, schedule, work.rows, [&](Int first, int64_t height) {
      Values tile = dotTile(right, work, work.left.from(first, b.size(0)), height, column);
      Matrix sums = work.sums.from(first, column - work.columns.begin);
      for (int64_t row = 0; row < height; ++row) {
        Values vectors(ArrayRef(tile).slice(row * schedule.tileVectors, schedule.tileVectors));
        Value dots = sumEach(b, vectors, schedule.lanes);
        for (int64_t feed = 0; feed < schedule.feeds(); ++feed)
          setOrAdd(b, b.slice(dots, feed * width, width),
                   sums.at(row, feed * schedule.blockColumns), work.isFirst);
      }
    });
  });
}

void multiplyByScaledRows(const Operand &right, const FewRowsWork &work, const Matrix &spare) {
  KernelBuilder &b = right.builder();
  const ProductSchedule &schedule = right.schedule();
  Type vector = VectorType::get(schedule.lanes, schedule.word);
  int64_t lanes = schedule.lanes, width = schedule.tileColumns();
  Range columns = work.columns;
  auto forEachVector = [&](function_ref<void(Int row, Int column)> body) {
    b.forEach(work.rows.roundUp(schedule.tileRows()), 1, [&](Int row) {
      b.forEach(columns.length(), lanes, [&](Int column) {
        for (int64_t feed = 0; feed < schedule.feeds(); ++feed)
          body(row, column + feed * schedule.blockColumns);
      });
    });
  };

  forEachVector([&](Int row, Int column) { b.store(b.zero(vector), spare.at(row, column)); });
  b.forEach(work.depth.steps, kLinesAtOnce, [&](Int first) {
    Range steps{first, (first + kLinesAtOnce).min(work.depth.steps)};
    auto addColumns = [&](Int column, int64_t packs, Int count) {
      forEachRowTile(b, schedule, work.rows, [&](Int row, int64_t height) {
        scaledRowsTile(right, work.depth, steps, work.left.from(row, b.size(0)),
                       spare.from(row, column - columns.begin), height, column, packs, count);
      });
    };
    Int split = columns.end - columns.length() % width;
    b.forEach({columns.begin, split}, b.size(width),
              [&](Int column) { addColumns(column, width / lanes, b.size(lanes)); });
    if (mod(schedule.product.n, width) != 0)
      b.forEach({split, columns.end}, b.size(lanes), [&](Int column) {
        addColumns(column, 1, (columns.end - column).min(b.size(lanes)));
      });
  });
  forEachVector([&](Int row, Int column) {
    setOrAdd(b, b.load(vector, spare.at(row, column)), work.sums.at(row, column), work.isFirst);
  });
}

} // namespace nf::cpu
