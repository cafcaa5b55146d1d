#include "Vectors.h"

#include "../Halves.h"
#include "../Transpose.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace nf::cpu {

/// Shorter loops are written out.
constexpr int64_t kMostUnrolled = 8;

void forEachPiece(KernelBuilder &b, int64_t width, int64_t length,
                  function_ref<void(Int, int64_t)> body) {
  int64_t whole = width / length * length;
  b.forEach(b.size(whole), length, [&](Int first) { body(first, length); });
  if (whole < width)
    body(b.size(whole), width - whole);
}

/// The same, for a short body.
static void forEachRegister(KernelBuilder &b, int64_t width, int64_t length,
                            function_ref<void(Int, int64_t)> body) {
  forEachPiece(b, width, kMostUnrolled * length, [&](Int first, int64_t count) {
    for (int64_t offset = 0; offset < count; offset += length)
      body(first + offset, std::min(length, count - offset));
  });
}

static Value asWords(KernelBuilder &b, Value halves) {
  int64_t lanes = cast<VectorType>(halves.getType()).getNumElements();
  return vector::BitCastOp::create(b, VectorType::get(lanes / 2, b.getF32Type()), halves);
}

Value pairUp(KernelBuilder &b, Value even, Value odd) {
  int64_t lanes = cast<VectorType>(even.getType()).getNumElements();
  SmallVector<int64_t> picks;
  for (int64_t lane = 0; lane < lanes; ++lane)
    picks.append({lane, lanes + lane});
  return asWords(b, vector::ShuffleOp::create(b, even, odd, picks));
}

void clearRows(const Matrix &matrix, Range rows, int lanes) {
  KernelBuilder &b = *matrix.b;
  b.forEach(rows, b.size(1), [&](Int row) {
    forEachRegister(b, matrix.pitch, lanes, [&](Int column, int64_t count) {
      b.store(b.zero(VectorType::get(count, matrix.word)), matrix.at(row, column));
    });
  });
}

Vectors::Vectors(KernelBuilder &b, const ChainSchedule &schedule, kernel::MatrixOp matrix,
                 const Place &first, Int count)
    : b_(b), schedule_(schedule), element_(schedule.chain.feedType()), width_(widthOf(matrix)),
      step_(matrix.getStep()),
      stride_(matrix.getStrides().drop_back(matrix.getAlongColumns() ? 0 : 1).back()),
      first_(pointerTo(b, matrix, matrix.getBuffer(), first)), count_(count) {}

Value Vectors::uncheckedStart(Int index) const {
  return b_.advance(first_, carrierOf(element_), index * b_.size(stride_));
}

Value Vectors::read(Value start, Int column, int64_t elements, int lanes) const {
  Pack pack{{}, column, lanes, b_.size(elements)};
  Value first = b_.advance(start, carrierOf(element_), column * b_.size(step_));
  Value vector = Access(b_, first, element_, step_, pack).load();
  return step_ == 0 ? b_.slice(b_.slice(vector, 0, elements), 0, lanes) : vector;
}

Value Vectors::words(Value start, Int column, int64_t elements) const {
  if (schedule_.depthPerStep() == 2)
    return asWords(b_, read(start, column, elements, 2 * schedule_.lanes));
  return convertFloat(b_, read(start, column, elements, schedule_.lanes), element_, schedule_.word);
}

void Vectors::prefetch(Value start, Int column, int64_t ahead) const {
  if (schedule_.prefetches && step_ == 1)
    b_.prefetch(b_.advance(start, carrierOf(element_), column + b_.size(ahead * stride_)));
}

void Vectors::announce(const Lookahead &lookahead) const {
  int64_t bytes = bytesOf(element_);
  if (step_ == 1 && stride_ != 0)
    lookahead.addBytes(first_, b_.size(stride_ * bytes), count_, b_.size(width_ * bytes));
}

void Vectors::pack(Form form, const Matrix &to, int64_t unit) const {
  if (form == Form::Transposed)
    return packTransposed(to);
  int64_t perRow = form == Form::Paired ? schedule_.depthPerStep() : 1;
  if (perRow == 2)
    packPaired(to);
  else
    packPlain(to);
  clearRows(to, {(count_ + (perRow - 1)) / perRow, count_.roundUp(unit) / perRow}, schedule_.lanes);
}

void Vectors::packPlain(const Matrix &to) const {
  int64_t perStep = schedule_.depthPerStep();
  b_.forEach(count_, 1, [&](Int index) {
    Value from = uncheckedStart(index);
    forEachRegister(b_, width_, schedule_.lanes * perStep, [&](Int column, int64_t elements) {
      b_.store(words(from, column, elements), to.at(index, column / perStep));
    });
  });
}

void Vectors::packPaired(const Matrix &to) const {
  b_.forEach(count_, 2, [&](Int index) {
    Value even = uncheckedStart(index), odd = start(index + 1), hasOdd = index + 1 < count_;
    forEachRegister(b_, width_, schedule_.lanes, [&](Int column, int64_t elements) {
      Value high = read(odd, column, elements, schedule_.lanes);
      b_.store(pairUp(b_, read(even, column, elements, schedule_.lanes),
                      b_.select(hasOdd, high, b_.zero(high.getType()))),
               to.at(index / 2, column));
    });
  });
}

void Vectors::packTransposed(const Matrix &to) const {
  int64_t lanes = schedule_.lanes, perStep = schedule_.depthPerStep();
  // Strided vectors take many instructions to read, so those are not written out for each row.
  Matrix stage{&b_, step_ == 1 ? Value() : b_.allocate(to.word, lanes * lanes), to.word, lanes};
  b_.forEach(b_.size(schedule_.panelRows), lanes, [&](Int first) {
    forEachPiece(b_, width_, lanes * perStep, [&](Int column, int64_t elements) {
      auto wordsOf = [&](Int member) { return words(start(first + member), column, elements); };
      if (stage.first)
        b_.forEach(b_.size(lanes), 1,
                   [&](Int member) { b_.store(wordsOf(member), stage.at(member, b_.size(0))); });
      Values square;
      for (int64_t member = 0; member < lanes; ++member)
        square.push_back(stage.first ? b_.load(VectorType::get(lanes, to.word), stage.at(member, 0))
                                     : wordsOf(b_.size(member)));
      square = transpose(b_, square);
      Matrix corner = to.from(column / perStep, first);
      for (int64_t step = 0; step * perStep < elements; ++step)
        b_.store(square[step], corner.at(step, 0));
    });
  });
}

} // namespace nf::cpu
