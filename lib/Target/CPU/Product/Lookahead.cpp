#include "Lookahead.h"

#include "../Bits.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace nf::cpu {

constexpr int64_t kCapacity = 2048, kFetchedInATurn = 2;
/// Addresses are written a vector at a time.
constexpr int kLinesAtOnce = 8;

Lookahead::Lookahead(KernelBuilder &b)
    : b_(b), queue_(b.allocate(b.getI64Type(), kCapacity + kLinesAtOnce)),
      count_(b.allocate(b.getI64Type(), 1)), done_(b.allocate(b.getI64Type(), 1)) {}

Int Lookahead::read(Value counter) const { return {b_, b_.load(b_.getI64Type(), counter)}; }

void Lookahead::refill(function_ref<void()> fill) const {
  b_.store(b_.size(0).value(), count_);
  b_.store(b_.size(0).value(), done_);
  fill();
  // A queue that has run out keeps fetching this, which is in the cache.
  b_.store(b_.spread(b_.addressOf(queue_).value(), kFetchedInATurn),
           b_.advance(queue_, b_.getI64Type(), read(count_)));
}

void Lookahead::addBytes(Value first, Int pitch, Int lines, Int length) const {
  auto spread = [&](Int number) { return Int(b_, b_.spread(number.value(), kLinesAtOnce)); };
  Int start = b_.addressOf(first);
  Int offsets = b_.iota(kLinesAtOnce, b_.getI64Type()) * spread(pitch);
  b_.forEach(lines, kLinesAtOnce, [&](Int line) {
    Int added = (lines - line).min(b_.size(kLinesAtOnce));
    b_.forEach({start & -kCacheLineBytes, start + length}, b_.size(kCacheLineBytes), [&](Int at) {
      Int count = read(count_);
      b_.store((spread(at + line * pitch) + offsets).value(),
               b_.advance(queue_, b_.getI64Type(), count));
      b_.store((count + added).min(b_.size(kCapacity)).value(), count_);
    });
  });
}

void Lookahead::add(const Matrix &matrix, Int rows, Int columns) const {
  int64_t bytes = bytesOf(matrix.word);
  addBytes(matrix.first, b_.size(matrix.pitch * bytes), rows, columns * bytes);
}

void Lookahead::add(const Nest &nest, const Place &place, size_t lineAxis, Int lines,
                    Int length) const {
  forEachDenseTensor(b_, nest, place, lineAxis, [&](Value first, int64_t bytes, const Size &pitch) {
    addBytes(first, b_.size(pitch * bytes), lines, length * bytes);
  });
}

void Lookahead::fetchSome() const {
  Int done = read(done_);
  for (int64_t index = 0; index < kFetchedInATurn; ++index)
    b_.prefetch(b_.load(queue_.getType(), b_.advance(queue_, b_.getI64Type(), done + index)),
                KernelBuilder::Cache::Second);
  b_.store((done + kFetchedInATurn).min(read(count_)).value(), done_);
}

void forEachDenseTensor(KernelBuilder &b, const Nest &nest, const Place &place, size_t lineAxis,
                        function_ref<void(Value, int64_t, const Size &)> body) {
  for (Operation &op : *nest.nest().getBody()) {
    ArrayRef<Size> strides = kernel::stridesOf(&op);
    if (!isa<kernel::LoadOp, kernel::StoreOp>(op) || isBitAccess(&op) ||
        strides[nest.runAxis()] != 1 || strides[lineAxis] == 0)
      continue;
    Value buffer = op.getOperand(isa<kernel::LoadOp>(op) ? 0 : 1);
    body(pointerTo(b, &op, buffer, place), bytesOf(kernel::elementTypeOf(buffer)),
         strides[lineAxis]);
  }
}

} // namespace nf::cpu
