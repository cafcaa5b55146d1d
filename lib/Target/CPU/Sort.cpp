// A counting sort, in one task: it touches a word for each row that its readers move.
#include "Sort.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace nf::cpu {

ScheduledLaunch emitSort(kernel::SortOp op, const Processor &processor) {
  KernelBuilder b(cast<kernel::LaunchOp>(op->getParentOp()), processor);
  Type word = b.getI64Type(), element = kernel::elementTypeOf(op.getIndices());
  Int zero = b.size(0), count = b.size(op.getCount()), limit = b.size(op.getLimit());
  auto startOf = [&](Int index) { return b.advance(b.argument(op.getStarts()), word, index); };
  auto add = [&](Value pointer, Int amount) {
    Int sum = Int(b, b.load(word, pointer)) + amount;
    b.store(sum.value(), pointer);
    return sum;
  };
  auto withIndexAt = [&](Int place, function_ref<void(Int)> body) {
    Int position = b.size(op.getOffset()) + place * b.size(op.getStride());
    Value given = b.load(element, b.advance(b.argument(op.getIndices()), element, position));
    Int index(b, element == word ? given : arith::ExtSIOp::create(b, word, given));
    index = b.select(index < 0, index + limit, index);
    b.when(b.both(b.size(-1) < index, index < limit), [&] { body(index); });
  };

  b.forEach(limit + 1, 1, [&](Int index) { b.store(zero.value(), startOf(index)); });
  b.forEach(count, 1, [&](Int place) {
    withIndexAt(place, [&](Int index) { add(startOf(index), b.size(1)); });
  });
  b.loop({zero, limit + 1}, b.size(1), zero.value(), [&](Int index, const Values &before) {
    return Values{add(startOf(index), {b, before[0]}).value()};
  });
  // Each entry now says where its list ends. Filling the lists from the back moves it to the start.
  b.forEach(count, 1, [&](Int done) {
    Int place = count - 1 - done;
    withIndexAt(place, [&](Int index) {
      Int slot = add(startOf(index), b.size(-1));
      b.store(place.value(), b.advance(b.argument(op.getOrder()), word, slot));
    });
  });
  return {{.arguments = b.finish(),
           .tasks = 1,
           .threads = 1,
           .schedule = "counting sort of the indices"}};
}

} // namespace nf::cpu
