#include "Scope.h"

#include "Bits.h"
#include "Combine.h"
#include "Halves.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace nf::cpu {

static Type carriedBy(Value buffer) { return carrierOf(kernel::elementTypeOf(buffer)); }

Scope::Scope(KernelBuilder &b, const Nest &nest) : b_(b), nest_(nest) {
  computeUniform(
      nest, [&](Value outside) { return b.argument(outside); },
      [&](Operation *op) { return emitScalar(op, Place()); });
}

void Scope::computeRow(const Place &row) {
  computeAcrossColumns(nest_, [&](Operation *op) { return emitScalar(op, row); });
}

void Scope::computeRows(const Pack &rows) {
  computeAcrossColumns(nest_, [&](Operation *op) {
    return nest_.variesAlongRun(op->getResult(0)) ? emitVector(op, rows)
                                                  : emitScalar(op, rows.place);
  });
}

void Scope::computeRun(const Place &run) {
  for (Operation &op : *nest_.nest().getBody())
    if (isReady(&op) && !nest_.variesAlongRun(op.getResult(0)))
      define(op.getResult(0), emitScalar(&op, run));
}

void Scope::compute(Operation *op, const Pack &pack) {
  define(op->getResult(0), emitVector(op, pack));
}

void Scope::computePack(const Pack &pack) {
  for (Operation &op : *nest_.nest().getBody())
    if (isReady(&op) && nest_.variesAlongRun(op.getResult(0)))
      compute(&op, pack);
}

void Scope::computeAll(ArrayRef<Operation *> ops, const Pack &pack) {
  for (Operation *op : ops)
    if (Value result = op->getResult(0); !isKnown(result))
      define(result,
             nest_.variesAlongRun(result) ? emitVector(op, pack) : emitScalar(op, pack.place));
}

Value Scope::absorb(Operation *consumer, Value running) const {
  auto vector = dyn_cast<VectorType>(running.getType());
  Values terms;
  for (Value term : termsOf(consumer))
    terms.push_back(vector ? b_.spread((*this)[term], vector.getNumElements()) : (*this)[term]);
  if (terms.size() == 2)
    return b_.multiplyAdd(terms[0], terms[1], running);
  return merge(b_, kindOf(consumer), running, terms[0]);
}

Value Scope::emitArithmetic(Operation *op, std::optional<int64_t> lanes) const {
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(lanes ? b_.spread((*this)[operand], *lanes) : (*this)[operand]);
  Type type = op->getResult(0).getType();
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return convertFloat(b_, operands[0], op->getOperand(0).getType(), type);
  if (isa<math::FmaOp>(op))
    return b_.multiplyAdd(operands[0], operands[1], operands[2]);
  if (isa<arith::SelectOp>(op))
    return b_.select(operands[0], operands[1], operands[2]);
  Value result = cloneOnLanes(b_, op, operands, lanes);
  return isHalf(type) ? b_.reinterpret(result, carrierOf(type)) : result;
}

Value Scope::emitScalar(Operation *op, const Place &place) const {
  if (isa<kernel::IndexOp>(op))
    return positionOf(b_, op, place).value();
  if (auto sum = dyn_cast<kernel::CollectOp>(op))
    return collect(sum, sum.getType(), pointerTo(b_, op, sum.getBuffer(), place),
                   {{b_, (*this)[sum.getBegin()]}, {b_, (*this)[sum.getEnd()]}},
                   [&](Value pointer) { return b_.load(carriedBy(sum.getBuffer()), pointer); });
  if (!isa<kernel::LoadOp, kernel::TotalOp>(op))
    return emitArithmetic(op, std::nullopt);

  Type type = carrierOf(op->getResult(0).getType());
  auto load = [&](Value pointer) { return b_.load(type, pointer); };
  auto read = [&] {
    if (isBitAccess(op))
      return Values{loadBit(b_, cast<kernel::LoadOp>(op), place)};
    auto total = dyn_cast<kernel::TotalOp>(op);
    if (total)
      return Values{emitTotal(total, type, place, load)};
    auto element = cast<kernel::LoadOp>(op);
    Value pointer = pointerTo(b_, op, element.getBuffer(), place);
    if (Value pick = element.getPick())
      pointer = b_.advance(pointer, type, Int(b_, (*this)[pick]) * b_.size(*element.getPitch()));
    return Values{load(pointer)};
  };
  if (op->getNumOperands() == 1)
    return read().front();
  return b_.branch((*this)[op->getOperand(1)], read, [&] { return Values{b_.zero(type)}; }).front();
}

Value Scope::emitVector(Operation *op, const Pack &pack) const {
  if (auto load = dyn_cast<kernel::LoadOp>(op); load && load.getPick())
    return emitPicked(load, pack);
  if (auto sum = dyn_cast<kernel::CollectOp>(op))
    return emitCollect(sum, pack);
  if (!isa<kernel::IndexOp, kernel::LoadOp, kernel::TotalOp>(op))
    return emitArithmetic(op, pack.lanes);
  const Size &stride = kernel::stridesOf(op)[nest_.runAxis()];
  if (isa<kernel::IndexOp>(op)) {
    auto spread = [&](Int number) { return Int(b_, b_.spread(number.value(), pack.lanes)); };
    Int steps = b_.iota(pack.lanes, b_.getI64Type()) * spread(b_.size(stride));
    return (spread(positionOf(b_, op, pack.place)) + steps).value();
  }

  Type element = op->getResult(0).getType();
  Value mask = op->getNumOperands() > 1 ? (*this)[op->getOperand(1)] : Value();
  if (isBitAccess(op))
    return loadBits(b_, cast<kernel::LoadOp>(op), stride, pack, mask);
  auto load = [&](Value first) { return Access(b_, first, element, stride, pack).load(mask); };
  if (auto total = dyn_cast<kernel::TotalOp>(op))
    return emitTotal(total, VectorType::get(pack.lanes, element), pack.place, load);
  return load(pointerTo(b_, op, op->getOperand(0), pack.place));
}

Value Scope::emitPicked(kernel::LoadOp op, const Pack &pack) const {
  const Size &stride = op.getStrides()[nest_.runAxis()];
  Value first = pointerTo(b_, op, op.getBuffer(), pack.place), mask = (*this)[op.getMask()];
  Int pick(b_, (*this)[op.getPick()]), pitch = b_.size(*op.getPitch());
  if (isa<VectorType>(pick.value().getType()))
    return Access(b_, first, op.getType(), stride, pack)
        .loadShifted(pick * Int(b_, b_.spread(pitch.value(), pack.lanes)),
                     b_.spread(mask, pack.lanes));
  first = b_.advance(first, carrierOf(op.getType()), pick * pitch);
  return Access(b_, first, op.getType(), stride, pack).load(mask);
}

Value Scope::emitCollect(kernel::CollectOp op, const Pack &pack) const {
  const Size &stride = op.getStrides()[nest_.runAxis()];
  Type element = carriedBy(op.getBuffer()), type = VectorType::get(pack.lanes, op.getType());
  Value first = pointerTo(b_, op, op.getBuffer(), pack.place);
  Value begin = (*this)[op.getBegin()], end = (*this)[op.getEnd()];
  if (!isa<VectorType>(begin.getType()))
    return collect(op, type, first, {{b_, begin}, {b_, end}}, [&](Value pointer) {
      return Access(b_, pointer, element, stride, pack).load();
    });

  // Each lane has terms of its own.
  Value sums = b_.allocate(op.getType(), pack.lanes);
  b_.store(b_.zero(type), sums);
  b_.forEach(pack.count, 1, [&](Int lane) {
    Value sum = collect(op, op.getType(), b_.advance(first, element, lane * b_.size(stride)),
                        {{b_, b_.lane(begin, lane)}, {b_, b_.lane(end, lane)}},
                        [&](Value pointer) { return b_.load(element, pointer); });
    b_.store(sum, b_.advance(sums, op.getType(), lane));
  });
  return b_.load(type, sums);
}

// In f64, since one index may stand in very many places.
Value Scope::collect(kernel::CollectOp op, Type type, Value first, Range places,
                     function_ref<Value(Value)> load) const {
  Type stored = kernel::elementTypeOf(op.getBuffer()), wide = b_.getF64Type();
  auto add = [&](Int place, Values running) -> Values {
    Value entry = b_.advance((*this)[op.getOrder()], b_.getI64Type(), place);
    Int shift = Int(b_, b_.load(b_.getI64Type(), entry)) * b_.size(op.getPitch());
    Value term = load(b_.advance(first, carrierOf(stored), shift));
    return {Real(b_, running[0]) + Real(b_, convertFloat(b_, term, stored, wide))};
  };
  Values sum = b_.loop(places, b_.size(1), b_.zero(withElements(type, wide)), add);
  return b_.convert(sum[0], op.getType());
}

// In f64, since the count grows with the rows.
Value Scope::emitTotal(kernel::TotalOp op, Type type, const Place &place,
                       function_ref<Value(Value)> load) const {
  Type wide = b_.getF64Type();
  ReduceKind kind = op.getKind();
  Value first = pointerTo(b_, op, op.getBuffer(), place);
  Value none = identity(b_, kernel::partialKindOf(kind), withElements(type, wide));
  auto number = [&](Int part, int64_t index) {
    Int offset = (part * kernel::numbersPerPartial(kind) + index) * b_.size(op.getPitch());
    return Real(b_, load(b_.advance(first, op.getType(), offset))).to(wide);
  };
  auto overParts = [&](size_t results, function_ref<Values(Int, Values)> body) {
    return b_.loop({b_.size(0), b_.size(op.getCount())}, b_.size(1), Values(results, none), body);
  };
  if (!isMoment(kind)) {
    Values total = overParts(1, [&](Int part, Values running) -> Values {
      return {merge(b_, kind, running[0], number(part, 0))};
    });
    return b_.convert(total[0], op.getType());
  }

  Values sums = overParts(2, [&](Int part, Values running) -> Values {
    Real count = number(part, 0);
    return {count + Real(b_, running[0]), count.times(number(part, 1), {b_, running[1]})};
  });
  Real mean = Real(b_, sums[1]).per({b_, sums[0]});
  if (kind == ReduceKind::Mean)
    return b_.convert(mean, op.getType());
  Values spread = overParts(1, [&](Int part, Values running) -> Values {
    Real gap = number(part, 1) - mean;
    return {(number(part, 0) * gap).times(gap, number(part, 2)) + Real(b_, running[0])};
  });
  return b_.convert(spread[0], op.getType());
}

} // namespace nf::cpu
