#include "Softmax.h"

#include "../Product/Instructions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <numbers>

using namespace mlir;

namespace nf::ptx {

static Value times(KernelBuilder &b, Value x, double factor) {
  return b.createOrFold<arith::MulFOp>(
      x, arith::ConstantOp::create(b, b.getFloatAttr(x.getType(), factor)));
}

Value quickExp(KernelBuilder &b, Value x, double scale) {
  if (x.getType().isF32())
    return powerOfTwo(b, times(b, x, scale * std::numbers::log2e));
  return math::ExpOp::create(b, times(b, x, scale));
}

/// Where nothing is visible yet, a shift of 0 makes every weight 0.
static Value shiftFor(KernelBuilder &b, Value largest) {
  Value isEmpty = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, largest,
                                        b.identity(ReduceKind::Max, largest.getType()));
  return b.select(isEmpty, b.zero(largest.getType()), largest);
}

/// The subtraction comes first. In one `fma` with the scale, a large shift would lose its low bits.
static Value weightOf(KernelBuilder &b, Value value, Value shift, double scale = 1) {
  return quickExp(b, arith::SubFOp::create(b, value, shift), scale);
}

PartialRow PartialRow::empty(KernelBuilder &b, Type sums, bool hasWeight) {
  if (!hasWeight)
    return {b.zero(sums)};
  Type number = getElementTypeOrSelf(sums);
  return {b.zero(sums), b.identity(ReduceKind::Max, number), b.zero(number)};
}

PartialRow PartialRow::of(ArrayRef<Value> values) {
  return values.size() == 1 ? PartialRow{values[0]} : PartialRow{values[0], values[1], values[2]};
}

PartialRow PartialRow::combine(KernelBuilder &b, ArrayRef<PartialRow> parts) {
  if (parts.size() == 1)
    return parts.front();
  Values sums = llvm::map_to_vector(parts, std::mem_fn(&PartialRow::sums)), totals;
  if (!parts.front().largest)
    return {b.fold(ReduceKind::Sum, sums)};
  Value largest =
      b.fold(ReduceKind::Max, llvm::map_to_vector(parts, std::mem_fn(&PartialRow::largest)));
  Value shift = shiftFor(b, largest);
  for (auto [part, sum] : llvm::zip_equal(parts, sums)) {
    Value factor = weightOf(b, part.largest, shift);
    auto lanes = static_cast<int>(cast<VectorType>(sum.getType()).getNumElements());
    sum = arith::MulFOp::create(b, sum, b.spread(factor, lanes));
    totals.push_back(arith::MulFOp::create(b, part.total, factor));
  }
  return {b.fold(ReduceKind::Sum, sums), largest, b.fold(ReduceKind::Sum, totals)};
}

Grid Softmax::start(Type type) const {
  return Grid(cores_.held.size(), {b_.identity(ReduceKind::Max, type), b_.zero(type)});
}

void Softmax::weigh(Grid &values, Grid &state, Grid &sums) const {
  for (auto [own, statistics, earlier] : llvm::zip_equal(values, state, sums)) {
    Value &largest = statistics[0], &total = statistics[1];
    Value before = largest;
    largest = b_.combine(ReduceKind::Max, before, b_.fold(ReduceKind::Max, own));
    largest = b_.foldThreads(ReduceKind::Max, largest, 1, cores_.sharers);
    Value shift = shiftFor(b_, largest), factor = weightOf(b_, before, shift, scale_);
    for (Value &value : own)
      value = weightOf(b_, value, shift, scale_);
    total = math::FmaOp::create(b_, total, factor, b_.fold(ReduceKind::Sum, own));
    for (Value &sum : earlier)
      sum = arith::MulFOp::create(b_, sum, factor);
  }
}

Grid Softmax::finish(Grid state) const {
  for (Values &line : state)
    line = {times(b_, line[0], scale_),
            b_.foldThreads(ReduceKind::Sum, line[1], 1, cores_.sharers)};
  return state;
}

} // namespace nf::ptx
