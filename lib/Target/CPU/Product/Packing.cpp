#include "Packing.h"

#include "../Combine.h"
#include "../Transpose.h"

using namespace mlir;

namespace nf::cpu {
namespace {

/// Lines wait on the stack in pieces of this many words until they are transposed.
constexpr int64_t kStagedWords = 128;

/// Where a feed goes, from a row and a step of the block on.
using Destination = function_ref<Matrix(int64_t feed, Int row, Int step)>;

/// Walks a block in the order of the operand's memory: line by line, and along each in vectors.
class Walk {
public:
  Walk(const Operand &operand, ArrayRef<kernel::ReduceOp> reductions, Range rows,
       const Depth &depth, bool prefetches)
      : operand_(operand), b_(operand.builder()), schedule_(operand.schedule()),
        reductions_(reductions), rows_(rows), depth_(depth), lanes_(schedule_.lanes),
        alongDepth_(operand.own().runsAlongDepth()), prefetches_(prefetches),
        vector_(VectorType::get(lanes_, schedule_.word)) {}

  void reduce() {
    Int words = alongDepth_ ? depth_.steps : rows_.length();
    b_.forEach(lineCount(), 1, [&](Int line) { readLine(line, {b_.size(0), words}, nullptr); });
    operand_.settle(reductions_, rows_);
  }

  void pack(int64_t rowUnit, bool storesAlongDepth, Destination destination) {
    Int rows = rows_.length().roundUp(rowUnit), steps = depth_.steps.roundUp(schedule_.turnSteps);
    Int lines = alongDepth_ ? rows : steps, words = alongDepth_ ? steps : rows;
    auto at = [&](int64_t feed, Int line, Int word) {
      return alongDepth_ ? destination(feed, line, word) : destination(feed, word, line);
    };
    if (storesAlongDepth == alongDepth_)
      b_.forEach(lines, 1, [&](Int line) {
        copyLine(line, {b_.size(0), words},
                 [&](int64_t feed, Int word) { return at(feed, line, word).first; });
      });
    else
      transposeLines(lines, words, at);
    operand_.settle(reductions_, rows_);
  }

private:
  using Target = function_ref<Value(int64_t feed, Int word)>;

  int64_t feeds() const { return std::ssize(operand_.own().feeds); }
  Int lineCount() const { return alongDepth_ ? rows_.length() : depth_.steps; }

  void transposeLines(Int lines, Int words, function_ref<Matrix(int64_t, Int, Int)> at) {
    Matrix stage{&b_, b_.allocate(schedule_.word, feeds() * lanes_ * kStagedWords), schedule_.word,
                 kStagedWords};
    b_.forEach(lines, lanes_, [&](Int first) {
      b_.forEach(words, kStagedWords, [&](Int begin) {
        Range piece{begin, (begin + kStagedWords).min(words)};
        b_.forEach(b_.size(lanes_), 1, [&](Int member) {
          copyLine(first + member, piece, [&](int64_t feed, Int word) {
            return stage.at(member + feed * lanes_, word - begin);
          });
        });
        for (int64_t feed = 0; feed < feeds(); ++feed)
          b_.forEach(piece, b_.size(lanes_), [&](Int word) {
            Matrix from = stage.from(b_.size(feed * lanes_), word - begin);
            Values square;
            for (int64_t member = 0; member < lanes_; ++member)
              square.push_back(b_.load(vector_, from.at(member, 0)));
            square = transpose(b_, square);
            Matrix to = at(feed, first, word);
            for (int64_t member = 0; member < lanes_; ++member)
              b_.store(square[member], to.at(member, 0));
          });
      });
    });
  }

  /// Past the end of the operand, writes zeros.
  void copyLine(Int line, Range words, Target target) {
    Int filled = (alongDepth_ ? depth_.steps : rows_.length()).roundUp(lanes_).max(words.begin);
    Value exists = line < lineCount();
    b_.when(exists, [&] { readLine(line, words, target); });
    b_.forEach({b_.select(exists, filled, words.begin), words.end}, b_.size(lanes_), [&](Int word) {
      for (int64_t feed = 0; feed < feeds(); ++feed)
        b_.store(b_.zero(vector_), target(feed, word));
    });
  }

  void readLine(Int index, Range words, Target target) {
    int64_t length = operand_.packLength(), perWord = length / lanes_;
    Range all = alongDepth_ ? depth_.inner : rows_;
    Int begin = all.begin + words.begin * perWord;
    Int end = (all.begin + words.end * perWord).min(all.end);
    b_.when(begin < end, [&] {
      Int position =
          alongDepth_ ? rows_.begin + index : depth_.inner.begin + index * schedule_.depthPerStep();
      Operand::Line line = operand_.line(depth_, position);
      Values running;
      if (alongDepth_)
        for (kernel::ReduceOp op : reductions_)
          running.push_back(identity(b_, op.getKind(), VectorType::get(length, op.getType())));

      auto readPack = [&](Int first, Int count, Values results) {
        if (prefetches_)
          operand_.prefetch(line, first, lanes_);
        Values vectors = operand_.words(line, first, count, [&](const Scope &scope, Value mask) {
          absorb(scope, mask, first, results);
        });
        if (target)
          for (int64_t feed = 0; feed < feeds(); ++feed)
            b_.store(vectors[feed], target(feed, (first - all.begin) / perWord));
        return results;
      };
      Int split = end - ((end - begin) & (length - 1));
      running = b_.loop({begin, split}, b_.size(length), running, [&](Int first, Values results) {
        return readPack(first, b_.size(length), std::move(results));
      });
      const Nest &nest = operand_.own().nest;
      if (!alongDepth_ || mod(nest.columnAxes().back(), length) != 0)
        running = b_.branch(
            split < end, [&] { return readPack(split, end - split, running); },
            [&] { return running; });
      for (auto [op, vector] : llvm::zip(reductions_, running))
        foldInto(op, vector, operand_.partials(op, position));
    });
  }

  /// Along the depth the running results are in registers; across it, in memory.
  void absorb(const Scope &scope, Value mask, Int first, Values &running) {
    for (size_t index = 0; index < reductions_.size(); ++index) {
      kernel::ReduceOp op = reductions_[index];
      Value before = alongDepth_ ? running[index]
                                 : b_.load(VectorType::get(lanes_, op.getType()),
                                           operand_.partials(op, first));
      Value after = scope.absorb(op, before);
      if (mask)
        after = b_.select(mask, after, before);
      if (alongDepth_)
        running[index] = after;
      else
        b_.store(after, operand_.partials(op, first));
    }
  }

  void foldInto(kernel::ReduceOp op, Value vector, Value partial) {
    for (int64_t half = operand_.packLength() / 2; half > 0; half /= 2)
      vector = merge(b_, op.getKind(), b_.slice(vector, 0, half), b_.slice(vector, half, half));
    b_.store(merge(b_, op.getKind(), b_.load(op.getType(), partial), b_.lane(vector, b_.size(0))),
             partial);
  }

  const Operand &operand_;
  KernelBuilder &b_;
  const ProductSchedule &schedule_;
  ArrayRef<kernel::ReduceOp> reductions_;
  Range rows_;
  const Depth &depth_;
  int64_t lanes_;
  bool alongDepth_, prefetches_;
  VectorType vector_;
};

} // namespace

void forEachDepthBlock(KernelBuilder &b, const ProductSchedule &schedule, Range blocks,
                       function_ref<void(Int, const Depth &)> body) {
  int64_t perStep = schedule.depthPerStep();
  Size length = schedule.innerDepth(), count = schedule.innerBlocks();
  Int each = b.size(roundUp(ceilDiv(length, count), schedule.lanes * perStep));
  b.forEach(blocks, b.size(1), [&](Int block) {
    Int begin = (block % b.size(count) * each).min(b.size(length));
    Range inner{begin, (begin + each).min(b.size(length))};
    body(block, {unflatten(b, block / b.size(count), schedule.product.depth.drop_back()), inner,
                 (inner.length() + (perStep - 1)) / perStep});
  });
}

void packLeft(const Operand &left, Range rows, const Depth &depth, const Matrix &packed) {
  const ProductSchedule &schedule = left.schedule();
  int64_t unit =
      schedule.method == Method::Packed ? schedule.tileHeights.back() : schedule.tileRows();
  // The lookahead has fetched this strip, and to reach for the next here would only stall.
  Walk(left, left.own().riders, rows, depth, /*prefetches=*/false)
      .pack(unit, /*storesAlongDepth=*/true,
            [&](int64_t, Int row, Int step) { return packed.from(row, step); });
}

void packRight(const Operand &right, Range columns, const Depth &depth,
               const Workspace &workspace) {
  int64_t width = right.schedule().tileColumns();
  Walk(right, right.own().riders, columns, depth, /*prefetches=*/true)
      .pack(width, /*storesAlongDepth=*/false, [&](int64_t feed, Int column, Int step) {
        return workspace.panel(column).from(step, step.like(feed * width));
      });
}

void reduceBlock(const Operand &operand, ArrayRef<kernel::ReduceOp> reductions, Range rows,
                 const Depth &depth) {
  Walk(operand, reductions, rows, depth, /*prefetches=*/true).reduce();
}

} // namespace nf::cpu
