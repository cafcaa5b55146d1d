#include "Transpose.h"

#include "Halves.h"

using namespace mlir;

namespace nf::cpu {

Values transpose(KernelBuilder &b, Values square) {
  auto side = std::ssize(square), half = side / 2;
  for (int64_t done = 1; done < side; done *= 2) {
    Values next;
    for (int64_t index = 0; index < half; ++index) {
      next.push_back(b.interleave(square[index], square[index + half], 0));
      next.push_back(b.interleave(square[index], square[index + half], half));
    }
    square = std::move(next);
  }
  return square;
}

namespace {

class Band {
public:
  Band(const Task &task, Operation *access, const Place &first, Int members)
      : task_(task), b_(task.b), access_(access), first_(first), members_(members),
        isLoad_(isa<kernel::LoadOp>(access)), buffer_(access->getOperand(isLoad_ ? 0 : 1)),
        element_(carrierOf(kernel::elementTypeOf(buffer_))), side_(*task.schedule.band.constant()) {
  }

  void emit() {
    streams_ = canStream();
    auto [begin, end] = task_.tile.columns;
    Int split = b_.select(members_ < side_, begin, end - ((end - begin) & (side_ - 1)));
    b_.forEach({begin, split}, b_.size(side_), [&](Int column) { moveSquare(column); });
    b_.forEach({split, end}, b_.size(1), [&](Int column) {
      Value line = inTensor(column);
      b_.forEach({b_.size(0), members_}, b_.size(1), [&](Int member) {
        Value from = b_.advance(line, element_, member), to = onStack(member, column);
        if (!isLoad_)
          std::swap(from, to);
        b_.store(b_.load(element_, from), to);
      });
    });
  }

private:
  /// Of the first row. The others follow it.
  Value inTensor(Int column) {
    Place place = first_;
    llvm::append_range(place, unflatten(b_, column, task_.nest.columnAxes()));
    return pointerTo(b_, access_, buffer_, place);
  }
  Value onStack(Int member, Int column) {
    return task_.at(task_.transposed.lookup(access_), element_, member, column);
  }

  void moveSquare(Int column) {
    Values lines, rows;
    for (int64_t index = 0; index < side_; ++index) {
      lines.push_back(inTensor(column + index));
      rows.push_back(onStack(b_.size(index), column));
    }
    auto load = [&](Value pointer) { return b_.load(VectorType::get(side_, element_), pointer); };
    Values square = transpose(b_, llvm::map_to_vector(isLoad_ ? lines : rows, load));

    const Schedule &schedule = task_.schedule;
    auto throughCache = [&] {
      Int ahead = b_.size(schedule.transposedRowsAhead +
                          schedule.transposedColumnsAhead * kernel::stridesOf(access_).back());
      for (auto [vector, line, row] : llvm::zip(square, lines, rows)) {
        b_.prefetch(b_.advance(line, element_, ahead));
        b_.store(vector, isLoad_ ? row : line);
      }
      return Values();
    };
    auto pastCache = [&] {
      for (auto [vector, line] : llvm::zip(square, lines))
        b_.stream(vector, line);
      return Values();
    };
    b_.branch(streams_, pastCache, throughCache);
  }

  /// Whether each column of the band is one whole cache line, to be written past the cache.
  Value canStream() {
    if (!llvm::is_contained(task_.schedule.streamedBands, access_))
      return b_.truth(false);
    Int misalignment = b_.addressOf(inTensor(b_.size(0)));
    for (const Size &stride : kernel::stridesOf(access_).drop_front(first_.size()))
      misalignment = misalignment | b_.size(stride * bytesOf(element_));
    return b_.both(b_.size(0) < b_.size(task_.schedule.streams),
                   (misalignment & (kCacheLineBytes - 1)).isZero());
  }

  const Task &task_;
  KernelBuilder &b_;
  Operation *access_;
  const Place &first_;
  Int members_;
  bool isLoad_;
  Value buffer_;
  Type element_;
  int64_t side_;
  Value streams_;
};

} // namespace

void transposeBand(const Task &task, Operation *access, const Place &first, Int members) {
  Band(task, access, first, members).emit();
}

} // namespace nf::cpu
