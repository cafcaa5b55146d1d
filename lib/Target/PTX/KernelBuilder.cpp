// The parts of KernelBuilder that any target has: integers, control, vectors, loads and stores.
#include "KernelBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace nf::ptx {

Int Int::wide() const {
  if (value_.getType().isInteger(64))
    return *this;
  return {*builder_, builder_->createOrFold<arith::ExtSIOp>(builder_->getI64Type(), value_)};
}

Int Int::narrow() const {
  if (value_.getType().isInteger(32))
    return *this;
  return {*builder_, builder_->createOrFold<arith::TruncIOp>(builder_->getI32Type(), value_)};
}

Int Int::like(int64_t constant) const {
  return {*builder_, arith::ConstantIntOp::create(*builder_, value_.getType(), constant)};
}

template <typename Op, typename... Leading>
Value Int::apply(Int other, Leading... leading) const {
  if (value_.getType() == other.value_.getType())
    return builder_->createOrFold<Op>(leading..., value_, other.value_);
  return wide().apply<Op>(other.wide(), leading...);
}

Int Int::operator+(Int other) const { return {*builder_, apply<arith::AddIOp>(other)}; }
Int Int::operator-(Int other) const { return {*builder_, apply<arith::SubIOp>(other)}; }
Int Int::operator*(Int other) const { return {*builder_, apply<arith::MulIOp>(other)}; }
Int Int::operator^(Int other) const { return {*builder_, apply<arith::XOrIOp>(other)}; }
Int Int::operator|(Int other) const { return {*builder_, apply<arith::OrIOp>(other)}; }
Int Int::operator<<(Int other) const { return {*builder_, apply<arith::ShLIOp>(other)}; }
Int Int::operator>>(Int other) const { return {*builder_, apply<arith::ShRSIOp>(other)}; }
Int Int::operator&(int64_t bits) const { return {*builder_, apply<arith::AndIOp>(like(bits))}; }
Int Int::min(Int other) const { return {*builder_, apply<arith::MinSIOp>(other)}; }
Int Int::max(Int other) const { return {*builder_, apply<arith::MaxSIOp>(other)}; }
Value Int::operator<(Int other) const {
  return apply<arith::CmpIOp>(other, arith::CmpIPredicate::slt);
}
Value Int::isZero() const { return apply<arith::CmpIOp>(like(0), arith::CmpIPredicate::eq); }
Value Int::isNonZero() const { return apply<arith::CmpIOp>(like(0), arith::CmpIPredicate::ne); }

Int Int::trailingOnes() const {
  Value flipped = apply<arith::XOrIOp>(*this + 1);
  return Int(*builder_, LLVM::CtPopOp::create(*builder_, flipped)) - 1;
}

Int Int::operator/(const Size &divisor) const {
  KernelBuilder &b = *builder_;
  bool isNarrow = value_.getType().isInteger(32);
  Size positive = nf::max(divisor, 1);
  if (std::optional<int64_t> constant = positive.constant()) {
    if (isNarrow && *constant > INT32_MAX)
      return like(0);
    return {b, apply<arith::DivUIOp>(like(*constant))};
  }
  // A GPU has no divider, so the host passes ceil(2^62 / divisor). The product is the quotient if
  // dividend * divisor <= 2^62, and otherwise at most one more.
  Int reciprocal = b.size(floorDiv((int64_t{1} << 62) - 1, positive) + 1);
  Int quotient(b,
               arith::MulUIExtendedOp::create(b, (wide() * 4).value_, reciprocal.value_).getHigh());
  Value isOver = wide() < quotient * b.size(positive);
  quotient = quotient - Int(b, arith::ExtUIOp::create(b, b.getI64Type(), isOver));
  return isNarrow ? quotient.narrow() : quotient;
}

Int Int::operator%(const Size &divisor) const {
  if (std::optional<int64_t> constant = divisor.constant();
      constant && *constant > 0 && *constant <= INT32_MAX)
    return {*builder_, apply<arith::RemUIOp>(like(*constant))};
  Int factor = builder_->size(nf::max(divisor, 1));
  return *this - *this / divisor * (value_.getType().isInteger(32) ? factor.narrow() : factor);
}

Int KernelBuilder::size(const Size &size) {
  return {*this, arguments_.size(*this, getLoc(), size)};
}

KernelArgument KernelBuilder::describe(Value buffer) {
  size_t position = cast<BlockArgument>(argument(buffer)).getArgNumber();
  return arguments_.list()[position - tensorMaps_.size()];
}

Value KernelBuilder::both(Value mask, Value other) {
  if (!mask || !other)
    return mask ? mask : other;
  return createOrFold<arith::AndIOp>(mask, other);
}

Value KernelBuilder::select(Value mask, Value value, Value otherwise) {
  return mask ? createOrFold<arith::SelectOp>(mask, value, otherwise) : value;
}

void KernelBuilder::when(Value mask, function_ref<void()> body) {
  if (!mask)
    return body();
  auto branch = scf::IfOp::create(*this, mask, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
}

void KernelBuilder::either(Value condition, function_ref<void()> body,
                           function_ref<void()> otherwise) {
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
  setInsertionPointToStart(branch.elseBlock());
  otherwise();
}

void KernelBuilder::repeatUntil(function_ref<Value()> isDone) {
  auto poll = [&](OpBuilder &, Location, ValueRange) {
    Value done = isDone(), always = arith::ConstantIntOp::create(*this, getI1Type(), 1);
    scf::ConditionOp::create(*this, arith::XOrIOp::create(*this, done, always), ValueRange());
  };
  scf::WhileOp::create(*this, TypeRange(), ValueRange(), poll,
                       [&](OpBuilder &, Location, ValueRange) { scf::YieldOp::create(*this); });
}

Value KernelBuilder::zero(Type type) { return arith::ConstantOp::create(*this, getZeroAttr(type)); }

Values KernelBuilder::whenOrZeros(Value mask, function_ref<Values()> body) {
  if (!mask)
    return body();
  // The branch is made last, once the body has shown the types.
  Region taken;
  Values results;
  {
    InsertionGuard guard(*this);
    createBlock(&taken);
    results = body();
    scf::YieldOp::create(*this, results);
  }
  auto branch = scf::IfOp::create(*this, TypeRange(ValueRange(results)), mask,
                                  /*addThenBlock=*/false, /*addElseBlock=*/true);
  branch.getThenRegion().takeBody(taken);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(
      *this, llvm::map_to_vector(results, [&](Value result) { return zero(result.getType()); }));
  return branch.getResults();
}

Values KernelBuilder::choose(Value condition, function_ref<Values()> body,
                             function_ref<Values()> otherwise) {
  return scf::IfOp::create(
             *this, condition, [&](OpBuilder &, Location) { scf::YieldOp::create(*this, body()); },
             [&](OpBuilder &, Location) { scf::YieldOp::create(*this, otherwise()); })
      .getResults();
}

Values KernelBuilder::updateWhen(Value condition, ValueRange values, function_ref<Values()> body) {
  return choose(condition, body, [&] { return Values(values); });
}

Values KernelBuilder::loop(Int begin, Int end, Int step, ValueRange initial,
                           function_ref<Values(Int, Values)> body) {
  if (begin.value().getType() != end.value().getType() ||
      begin.value().getType() != step.value().getType())
    return loop(begin.wide(), end.wide(), step.wide(), initial, body);
  auto emitBody = [&](OpBuilder &, Location, Value index, ValueRange carried) {
    scf::YieldOp::create(*this, body(Int(*this, index), carried));
  };
  return scf::ForOp::create(*this, begin.value(), end.value(), step.value(), initial, emitBody)
      .getResults();
}

Value KernelBuilder::spread(Value value, int lanes) {
  if (isa<VectorType>(value.getType()))
    return value;
  return vector::BroadcastOp::create(*this, VectorType::get(lanes, value.getType()), value);
}

Value KernelBuilder::lane(Value value, int index) {
  return isa<VectorType>(value.getType()) ? createOrFold<vector::ExtractOp>(value, index) : value;
}

Value KernelBuilder::slice(Value vector, int first, int lanes) {
  if (lanes == 1)
    return lane(vector, first);
  return createOrFold<vector::ShuffleOp>(vector, vector,
                                         llvm::to_vector(llvm::seq<int64_t>(first, first + lanes)));
}

Value KernelBuilder::join(ValueRange parts) {
  Type type = parts.front().getType();
  auto part = dyn_cast<VectorType>(type);
  size_t count = parts.size();
  if (!part)
    return vector::FromElementsOp::create(*this, VectorType::get(count, type), parts);
  if (count == 1)
    return parts.front();
  Value low = join(parts.take_front(count / 2)), high = join(parts.drop_front(count / 2));
  return vector::ShuffleOp::create(
      *this, low, high, llvm::to_vector(llvm::seq<int64_t>(count * part.getNumElements())));
}

Value KernelBuilder::identity(ReduceKind kind, Type type) {
  return identityOf(*this, getLoc(), kind, type);
}

Value KernelBuilder::combine(ReduceKind kind, Value a, Value b) {
  return nf::combine(*this, getLoc(), kind, a, b);
}

Value KernelBuilder::fold(ReduceKind kind, Values values) {
  for (size_t distance = 1; distance < values.size(); distance *= 2)
    for (size_t left = 0; left + distance < values.size(); left += 2 * distance)
      values[left] = combine(kind, values[left], values[left + distance]);
  return values.front();
}

Value KernelBuilder::foldLanes(ReduceKind kind, Value vector) {
  Values lanes;
  for (int index = 0; index < cast<VectorType>(vector.getType()).getNumElements(); ++index)
    lanes.push_back(lane(vector, index));
  return fold(kind, lanes);
}

Value KernelBuilder::foldThreads(ReduceKind kind, Value value, int near, int far) {
  for (int distance = near; distance < far; distance *= 2)
    value = combine(kind, value, swapWithThread(value, distance));
  return value;
}

Value KernelBuilder::advance(Value pointer, Type element, Int count) {
  if (matchPattern(count.value(), m_Zero()))
    return pointer;
  return LLVM::GEPOp::create(*this, pointer.getType(), element, pointer, ValueRange{count.value()});
}

Value KernelBuilder::advance(Value pointer, Type element, int64_t count) {
  return advance(pointer, element, size(count));
}

static unsigned alignmentOf(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return (vector ? vector.getNumElements() : 1) * bytesOf(getElementTypeOrSelf(type));
}

Value KernelBuilder::load(Type type, Value pointer, Read read) {
  return LLVM::LoadOp::create(*this, type, pointer, alignmentOf(type),
                              /*isVolatile=*/read == Read::Again, /*isNonTemporal=*/false,
                              /*isInvariant=*/read == Read::Constant);
}

void KernelBuilder::store(Value value, Value pointer) {
  LLVM::StoreOp::create(*this, value, pointer, alignmentOf(value.getType()));
}

Value KernelBuilder::allocateShared(int64_t bytes) {
  // A copy into shared memory is fastest when it fills whole rows of the banks.
  int64_t alignment = bytes >= kLineBytes ? kLineBytes : kAccessBytes;
  auto offset = static_cast<int64_t>(llvm::alignTo(sharedBytes_, alignment));
  sharedBytes_ = offset + static_cast<int64_t>(llvm::alignTo(bytes, kAccessBytes));
  return advance(shared_, getI8Type(), offset);
}

} // namespace nf::ptx
