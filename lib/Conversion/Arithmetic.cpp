#include "Arithmetic.h"

#include "Quantise.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace nf {
namespace {

arith::CmpFPredicate predicateOf(Predicate predicate) {
  switch (predicate) {
  case Predicate::EQ:
    return arith::CmpFPredicate::OEQ;
  case Predicate::NE:
    return arith::CmpFPredicate::UNE;
  case Predicate::LT:
    return arith::CmpFPredicate::OLT;
  case Predicate::LE:
    return arith::CmpFPredicate::OLE;
  case Predicate::GT:
    return arith::CmpFPredicate::OGT;
  case Predicate::GE:
    break;
  }
  return arith::CmpFPredicate::OGE;
}

arith::CmpIPredicate signedPredicateOf(Predicate predicate) {
  using enum arith::CmpIPredicate;
  return std::array{eq, ne, slt, sle, sgt, sge}[static_cast<size_t>(predicate)];
}

class Scalars {
public:
  Scalars(OpBuilder &builder, Operation *op, ValueRange operands)
      : builder_(builder), op_(op), operands_(operands),
        type_(typeOf(op->getResult(0)).getElementType()) {}

  Value emit() {
    return TypeSwitch<Operation *, Value>(op_)
        .Case([&](ConstantOp op) { return constant(op.getValueAttr().getValueAsDouble()); })
        .Case([&](AbsOp) { return same<math::AbsFOp>(); })
        .Case([&](ExpOp) { return same<math::ExpOp>(); })
        .Case([&](WeightOp) { return make<math::ExpOp>(same<arith::SubFOp>()); })
        .Case([&](LogOp) { return same<math::LogOp>(); })
        .Case([&](SqrtOp) { return same<math::SqrtOp>(); })
        .Case([&](RsqrtOp) { return same<math::RsqrtOp>(); })
        .Case([&](TanhOp) { return same<math::TanhOp>(); })
        .Case([&](ErfOp) { return same<math::ErfOp>(); })
        .Case([&](SinOp) { return same<math::SinOp>(); })
        .Case([&](CosOp) { return same<math::CosOp>(); })
        .Case([&](PowOp) { return same<math::PowFOp>(); })
        .Case([&](FmaOp) { return same<math::FmaOp>(); })
        .Case([&](NegOp) { return same<arith::NegFOp>(); })
        .Case([&](AddOp) { return same<arith::AddFOp>(); })
        .Case([&](SubOp) { return same<arith::SubFOp>(); })
        .Case([&](MulOp) { return same<arith::MulFOp>(); })
        .Case([&](DivOp) { return same<arith::DivFOp>(); })
        .Case([&](MaximumOp) { return same<arith::MaximumFOp>(); })
        .Case([&](MinimumOp) { return same<arith::MinimumFOp>(); })
        .Case([&](AndOp) { return same<arith::AndIOp>(); })
        .Case([&](OrOp) { return same<arith::OrIOp>(); })
        .Case([&](SelectOp) { return same<arith::SelectOp>(); })
        .Case([&](NotOp) { return make<arith::XOrIOp>(operands_[0], constant(1)); })
        .Case([&](SigmoidOp) { return sigmoid(operands_[0]); })
        .Case([&](CompareOp op) {
          if (operands_[0].getType().isInteger())
            return make<arith::CmpIOp>(signedPredicateOf(op.getPredicate()), operands_[0],
                                       operands_[1]);
          return make<arith::CmpFOp>(predicateOf(op.getPredicate()), operands_[0], operands_[1]);
        })
        .Case([&](RoundOp op) { return round(operands_[0], op.getTo()); })
        .Case([&](ConvertOp op) { return convertStored(op.getInput().getType().getElementType()); })
        .Case<StopGradientOp, HoistOp>([&](Operation *) { return operands_[0]; })
        .DefaultUnreachable("nf-fuse admits only primitives");
  }

private:
  template <typename Op, typename... Arguments>
  Value make(const Arguments &...arguments) {
    return Op::create(builder_, op_->getLoc(), arguments...);
  }
  template <typename Op>
  Value same() {
    return make<Op>(TypeRange(type_), operands_);
  }

  Value constant(double number, Type type) {
    return make<arith::ConstantOp>(
        type.isInteger() ? TypedAttr(builder_.getIntegerAttr(
                               type, type.isInteger(1) ? -static_cast<int64_t>(number != 0)
                                                       : static_cast<int64_t>(number)))
                         : builder_.getFloatAttr(type, number));
  }
  Value constant(double number) { return constant(number, type_); }

  Value sigmoid(Value x) {
    Value one = constant(1);
    Value decay = make<math::ExpOp>(make<arith::NegFOp>(x));
    return make<arith::DivFOp>(one, make<arith::AddFOp>(decay, one));
  }

  ImplicitLocOpBuilder here() const { return {op_->getLoc(), builder_}; }

  Value round(Value value, Type to) {
    return isQuantised(dtypeOf(to)) ? roundToByte(here(), value, dtypeOf(to))
                                    : convert(convert(value, to), type_);
  }

  /// An 8-bit number is held as its code, which does not show its type.
  Value convertStored(Type from) {
    Value value = operands_[0];
    if (from == type_)
      return value;
    if (isInteger(dtypeOf(type_)))
      return type_.isInteger(64) ? make<arith::ExtSIOp>(type_, value)
                                 : make<arith::TruncIOp>(type_, value);
    if (isInteger(dtypeOf(from)))
      return convert(make<arith::SIToFPOp>(type_.isF64() ? type_ : builder_.getF32Type(), value),
                     type_);
    if (isQuantised(dtypeOf(from)))
      value = decodeByte(here(), value, dtypeOf(from), builder_.getF32Type());
    if (!isQuantised(dtypeOf(type_)))
      return convert(value, type_);
    return encodeByte(here(), from.isF64() ? value : convert(value, builder_.getF32Type()),
                      dtypeOf(type_));
  }

  Value convert(Value value, Type to) {
    Type from = value.getType();
    if (from == to)
      return value;
    if (from.isInteger()) {
      Value one = constant(1, to);
      return make<arith::SelectOp>(value, one, constant(0, to));
    }
    if (from.getIntOrFloatBitWidth() == to.getIntOrFloatBitWidth())
      return convert(convert(value, builder_.getF32Type()), to);
    return from.getIntOrFloatBitWidth() < to.getIntOrFloatBitWidth()
               ? make<arith::ExtFOp>(to, value)
               : make<arith::TruncFOp>(to, value);
  }

  OpBuilder &builder_;
  Operation *op_;
  ValueRange operands_;
  Type type_;
};

} // namespace

Value emitArithmetic(OpBuilder &builder, Operation *op, ValueRange operands) {
  return Scalars(builder, op, operands).emit();
}

} // namespace nf
