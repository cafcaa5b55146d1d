#include "KernelBuilder.h"

#include "Schedule.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace nf::cpu {

Type withElements(Type type, Type element) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(element) : element;
}

static Value splat(ImplicitLocOpBuilder &builder, Type type, TypedAttr element) {
  if (auto vector = dyn_cast<VectorType>(type))
    element = DenseElementsAttr::get(vector, element);
  return arith::ConstantOp::create(builder, element);
}

template <typename Op>
Int Int::apply(Int other) const {
  return {*builder_, builder_->createOrFold<Op>(value_, other.value_)};
}

std::optional<int64_t> Int::constant() const { return getConstantIntValue(value_); }

Int Int::like(int64_t constant) const {
  Type type = value_.getType();
  return {*builder_,
          splat(*builder_, type, builder_->getIntegerAttr(getElementTypeOrSelf(type), constant))};
}

Int Int::operator+(Int other) const { return apply<arith::AddIOp>(other); }
Int Int::operator-(Int other) const { return apply<arith::SubIOp>(other); }
Int Int::operator*(Int other) const { return apply<arith::MulIOp>(other); }
Int Int::operator/(Int other) const { return apply<arith::DivUIOp>(other); }
Int Int::operator%(Int other) const { return apply<arith::RemUIOp>(other); }
Int Int::operator&(Int other) const { return apply<arith::AndIOp>(other); }
Int Int::operator|(Int other) const { return apply<arith::OrIOp>(other); }
Int Int::operator>>(int bits) const { return apply<arith::ShRUIOp>(like(bits)); }
Int Int::operator<<(int bits) const { return apply<arith::ShLIOp>(like(bits)); }
Int Int::min(Int other) const { return apply<arith::MinSIOp>(other); }
Int Int::max(Int other) const { return apply<arith::MaxSIOp>(other); }

Value Int::operator<(Int other) const {
  return builder_->createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, value_, other.value_);
}

Value Int::isZero() const {
  return builder_->createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, value_, like(0).value_);
}

KernelBuilder::KernelBuilder(kernel::LaunchOp launch, const Processor &processor, StringRef suffix)
    : ImplicitLocOpBuilder(launch.getLoc(), launch.getContext()), processor_(processor),
      arguments_(getType<LLVM::LLVMPointerType>(),
                 [this](unsigned position, Type type) { return readArgument(position, type); }) {
  setInsertionPointToEnd(launch->getParentOfType<ModuleOp>().getBody());
  auto type = LLVM::LLVMFunctionType::get(getType<LLVM::LLVMVoidType>(),
                                          {getType<LLVM::LLVMPointerType>(), getI64Type()});
  entry_ =
      LLVM::LLVMFuncOp::create(*this, (launch.getName() + suffix).str(), type).addEntryBlock(*this);
  setInsertionPointToEnd(entry_);
}

std::vector<KernelArgument> KernelBuilder::finish() {
  if (needsFence_)
    LLVM::CallIntrinsicOp::create(*this, getStringAttr("llvm.x86.sse.sfence"), ValueRange());
  LLVM::ReturnOp::create(*this, ValueRange());
  return arguments_.list();
}

Value KernelBuilder::readArgument(unsigned position, Type type) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(entry_);
  return load(type, advance(entry_->getArgument(0), getI64Type(), size(position)));
}

Int KernelBuilder::size(const Size &size) {
  return {*this, arguments_.size(*this, getLoc(), size)};
}

Int KernelBuilder::task() { return {*this, entry_->getArgument(1)}; }

Value KernelBuilder::select(Value condition, Value value, Value otherwise) {
  return createOrFold<arith::SelectOp>(condition, value, otherwise);
}

Int KernelBuilder::select(Value condition, Int value, Int otherwise) {
  return {*this, select(condition, value.value(), otherwise.value())};
}

Value KernelBuilder::both(Value condition, Value other) {
  return createOrFold<arith::AndIOp>(condition, other);
}

void KernelBuilder::when(Value condition, function_ref<void()> body) {
  if (std::optional<int64_t> known = getConstantIntValue(condition))
    return *known != 0 ? body() : void();
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  body();
}

void KernelBuilder::when(Value condition, function_ref<void()> body,
                         function_ref<void()> otherwise) {
  auto givingNothing = [](function_ref<void()> arm) {
    return [arm] {
      arm();
      return Values();
    };
  };
  branch(condition, givingNothing(body), givingNothing(otherwise));
}

Values KernelBuilder::branch(Value condition, function_ref<Values()> body,
                             function_ref<Values()> otherwise) {
  if (std::optional<int64_t> known = getConstantIntValue(condition))
    return *known != 0 ? body() : otherwise();
  auto yielding = [&](function_ref<Values()> arm) {
    return [this, arm](OpBuilder &, Location) { scf::YieldOp::create(*this, arm()); };
  };
  return scf::IfOp::create(*this, condition, yielding(body), yielding(otherwise)).getResults();
}

void KernelBuilder::forEach(Range range, Int step, function_ref<void(Int)> body) {
  loop(range, step, {}, [&](Int index, const Values &) {
    body(index);
    return Values();
  });
}

void KernelBuilder::forEach(Int count, int64_t step, function_ref<void(Int)> body) {
  forEach({size(0), count}, size(step), body);
}

Values KernelBuilder::loop(Range range, Int step, ValueRange initial,
                           function_ref<Values(Int, Values)> body) {
  std::optional<int64_t> begin = range.begin.constant(), end = range.end.constant();
  if (begin && end && *end <= *begin)
    return initial;
  if (begin && end && *end - *begin <= step.constant().value_or(1))
    return body(range.begin, initial);
  auto fill = [&](OpBuilder &, Location, Value index, ValueRange carried) {
    scf::YieldOp::create(*this, body({*this, index}, carried));
  };
  return scf::ForOp::create(*this, range.begin.value(), range.end.value(), step.value(), initial,
                            fill)
      .getResults();
}

Value KernelBuilder::zero(Type type) { return arith::ConstantOp::create(*this, getZeroAttr(type)); }

Value KernelBuilder::truth(bool value) {
  return arith::ConstantOp::create(*this, getBoolAttr(value));
}

Value KernelBuilder::real(Type type, double value) {
  return splat(*this, type, getFloatAttr(getElementTypeOrSelf(type), value));
}

Value KernelBuilder::convert(Value value, Type element) {
  Type type = withElements(value.getType(), element);
  if (type == value.getType())
    return value;
  if (element.isF64())
    return arith::ExtFOp::create(*this, type, value);
  return arith::TruncFOp::create(*this, type, value);
}

Value KernelBuilder::reinterpret(Value value, Type element) {
  return createOrFold<arith::BitcastOp>(withElements(value.getType(), element), value);
}

Value KernelBuilder::multiplyAdd(Value a, Value b, Value addend) {
  // Unlike math.fma, this never becomes a call on a processor that has no FMA.
  return LLVM::FMulAddOp::create(*this, a, b, addend);
}

Value KernelBuilder::spread(Value value, int64_t lanes) {
  if (isa<VectorType>(value.getType()))
    return value;
  return createOrFold<vector::BroadcastOp>(VectorType::get(lanes, value.getType()), value);
}

Value KernelBuilder::lane(Value vector, Int index) {
  return LLVM::ExtractElementOp::create(*this, vector, index.value());
}

Value KernelBuilder::slice(Value vector, int64_t first, int64_t lanes) {
  int64_t count = cast<VectorType>(vector.getType()).getNumElements();
  if (first == 0 && lanes == count)
    return vector;
  SmallVector<int64_t> picks;
  for (int64_t lane = first; lane < first + lanes; ++lane)
    picks.push_back(std::min(lane, count));
  return vector::ShuffleOp::create(*this, vector, zero(vector.getType()), picks);
}

Value KernelBuilder::call(StringRef intrinsic, Type result, ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(*this, result, getStringAttr(intrinsic), operands)
      .getResult(0);
}

Value KernelBuilder::concatenate(Values vectors) {
  for (size_t left = vectors.size() / 2; left > 0; left /= 2) {
    int64_t lanes = cast<VectorType>(vectors[0].getType()).getNumElements();
    auto all = llvm::to_vector(llvm::seq(2 * lanes));
    for (size_t index = 0; index < left; ++index)
      vectors[index] =
          vector::ShuffleOp::create(*this, vectors[2 * index], vectors[2 * index + 1], all);
  }
  return vectors[0];
}

Value KernelBuilder::interleave(Value even, Value odd, int64_t first) {
  int64_t lanes = cast<VectorType>(even.getType()).getNumElements();
  SmallVector<int64_t> picks;
  for (int64_t lane = first; lane < first + lanes / 2; ++lane)
    picks.append({lane, lanes + lane});
  return vector::ShuffleOp::create(*this, even, odd, picks);
}

Int KernelBuilder::iota(int lanes, Type element) {
  SmallVector<Attribute> numbers;
  for (int lane = 0; lane < lanes; ++lane)
    numbers.push_back(getIntegerAttr(element, lane));
  auto constant = DenseElementsAttr::get(VectorType::get(lanes, element), numbers);
  return {*this, arith::ConstantOp::create(*this, constant)};
}

Value KernelBuilder::advance(Value pointer, Type element, Int count) {
  if (count.constant() == 0)
    return pointer;
  return LLVM::GEPOp::create(*this, pointer.getType(), element, pointer, count.value());
}

Int KernelBuilder::addressOf(Value pointer) {
  return {*this, LLVM::PtrToIntOp::create(*this, getI64Type(), pointer)};
}

Value KernelBuilder::load(Type type, Value pointer) {
  return LLVM::LoadOp::create(*this, type, pointer, /*alignment=*/1);
}

void KernelBuilder::store(Value value, Value pointer) {
  LLVM::StoreOp::create(*this, value, pointer, /*alignment=*/1);
}

Value KernelBuilder::allocate(Type element, int64_t count) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(entry_);
  return LLVM::AllocaOp::create(*this, getType<LLVM::LLVMPointerType>(), element,
                                size(count).value(), kCacheLineBytes);
}

void KernelBuilder::prefetch(Value pointer, Cache cache) {
  constexpr int kRead = 0, kFirstCache = 3, kSecondCache = 2, kData = 1;
  LLVM::Prefetch::create(*this, pointer, kRead, cache == Cache::First ? kFirstCache : kSecondCache,
                         kData);
}

void KernelBuilder::stream(Value vector, Value pointer) {
  auto type = cast<VectorType>(vector.getType());
  unsigned bytes = type.getNumElements() * bytesOf(type.getElementType());
  LLVM::StoreOp::create(*this, vector, pointer, bytes, /*isVolatile=*/false,
                        /*isNonTemporal=*/true);
  needsFence_ = true;
}

} // namespace nf::cpu
