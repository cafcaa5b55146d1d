// The key and the threshold are the same throughout a nest, so a schedule computes them once. The
// work for each element is in 32 bits.
#include "Random.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace nf {
namespace {

/// An unsigned integer that wraps around.
class Word {
public:
  Word(ImplicitLocOpBuilder &builder, Value value) : b_(&builder), value_(value) {}
  Value value() const { return value_; }

  Word operator+(Word other) const { return with<arith::AddIOp>(other); }
  Word operator^(Word other) const { return with<arith::XOrIOp>(other); }
  Word operator+(uint64_t number) const { return *this + constant(number); }
  Word operator*(uint64_t number) const { return with<arith::MulIOp>(constant(number)); }
  Word operator>>(uint64_t bits) const { return with<arith::ShRUIOp>(constant(bits)); }
  Word atMost(uint64_t number) const { return with<arith::MinUIOp>(constant(number)); }

  Word folded(uint64_t bits) const { return *this ^ (*this >> bits); }
  Word low() const { return {*b_, arith::TruncIOp::create(*b_, b_->getI32Type(), value_)}; }
  Word high() const { return (*this >> 32).low(); }

private:
  template <typename Op>
  Word with(Word other) const {
    return {*b_, Op::create(*b_, value_, other.value_)};
  }
  Word constant(uint64_t number) const {
    Type type = value_.getType();
    APInt bits(type.getIntOrFloatBitWidth(), number);
    return {*b_, arith::ConstantOp::create(*b_, IntegerAttr::get(type, bits))};
  }

  ImplicitLocOpBuilder *b_;
  Value value_;
};

Word keyOf(Word seed) {
  Word key = (seed + 0x9e3779b97f4a7c15).folded(30) * 0xbf58476d1ce4e5b9;
  return (key.folded(27) * 0x94d049bb133111eb).folded(31);
}

Word thresholdOf(ImplicitLocOpBuilder &b, Value p) {
  if (p.getType().isF64())
    p = arith::TruncFOp::create(b, b.getF32Type(), p);
  auto number = [&](float value) -> Value {
    return arith::ConstantOp::create(b, b.getF32FloatAttr(value));
  };
  // The conversion is undefined for NaN, and out of range.
  Value zero = number(0), one = number(1);
  Value isPositive = arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, p, zero);
  p = arith::MinimumFOp::create(b, arith::SelectOp::create(b, isPositive, p, zero), one);
  Value scaled = arith::MulFOp::create(b, p, number(0x1p32));
  return Word(b, arith::FPToSIOp::create(b, b.getI64Type(), scaled)).atMost(UINT32_MAX).low();
}

} // namespace

Value emitRandomMask(ImplicitLocOpBuilder builder, Value p, Value seed, Value index,
                     bool isNarrow) {
  Word key = keyOf({builder, seed}), counter(builder, index), salt = key.high();
  if (!isNarrow)
    salt = salt + counter.high() * 0x85ebca6b;
  Word bits = (counter.low() * 0x9e3779b9 + key.low()).folded(16);
  bits = ((bits ^ salt) * 0x21f0aaad).folded(15) * 0x735a2d97;
  return arith::CmpIOp::create(builder, arith::CmpIPredicate::uge, bits.value(),
                               thresholdOf(builder, p).value());
}

} // namespace nf
