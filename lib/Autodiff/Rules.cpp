// The derivative of every primitive. At ties and kinks each rule gives what PyTorch gives.
#include "Rules.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;

namespace nf {
namespace {

/// One operand `x` of an op with result `y`, whose cotangent is `g`.
struct Site {
  Operation *op;
  unsigned position;
  Expr g, x, y, zero;

  Expr operand(unsigned index) const { return g.with(op->getOperand(index)); }
  Expr other() const { return operand(1 - position); }
};

Expr ofProduct(const Site &s) {
  // Doubling the cotangent is done once for each row when the square feeds a sum.
  return s.x.value() == s.other().value() ? s.g * 2 * s.x : s.g * s.other();
}

Expr ofQuotient(const Site &s) {
  if (s.position == 0)
    return s.g / s.other();
  // A reciprocal's rule needs its result alone, which halves the tape.
  return constantOf(s.other()) == 1.0 ? -(s.g * s.y * s.y) : -(s.g * (s.y / s.x));
}

Expr ofPower(const Site &s) {
  Expr base = s.operand(0), exponent = s.operand(1);
  if (s.position == 0) {
    Expr slope = exponent * base.make<PowOp>(base.value(), (exponent - 1).value());
    return where(exponent.compare(Predicate::EQ, 0), s.zero, s.g * slope);
  }
  Expr isZero = base.compare(Predicate::EQ, 0);
  Expr isFlat = base.make<AndOp>(isZero.value(), exponent.compare(Predicate::GE, 0).value());
  return s.g * where(isFlat, s.zero, s.y * base.apply<LogOp>());
}

Expr ofExtremum(const Site &s, Predicate loses) {
  Expr isTie = s.x.compare(Predicate::EQ, s.other());
  Expr share = where(isTie, s.g * 0.5, s.g);
  return where(s.x.compare(loses, s.other()), s.zero, share);
}

Expr ofAbs(const Site &s) {
  Expr isNegative = s.x.compare(Predicate::LT, 0);
  Expr unlessPositive = where(isNegative, s.g.constant(-1), s.zero);
  Expr isPositive = s.x.compare(Predicate::GT, 0);
  return s.g * where(isPositive, s.g.constant(1), unlessPositive);
}

Expr ofReduction(const Site &s, ReduceOp op) {
  if (op.getKind() == ReduceKind::Sum)
    return s.g.broadcast(s.x.shape());
  Expr isChosen = s.x.compare(Predicate::EQ, s.y).convert(typeOf(s.g).getElementType());
  return s.g / isChosen.sum(op.getAxes()) * isChosen;
}

/// The cotangent is an operand, so it is rounded as the others were.
Expr ofDot(const Site &s, DotOp op) {
  auto axes = llvm::filter_to_vector(longAxes(op.getDomain()),
                                     [&](int64_t axis) { return s.x.shape()[axis] == 1; });
  std::array<Value, 2> operands{op.getLhs(), op.getRhs()};
  operands[s.position] = s.g.convert(typeOf(s.x).getElementType());
  // The gradient of a tile is a tile. In the product that gives it, the two swap places.
  std::optional<Tile> tile = op.getTile();
  auto own = s.position == 0 ? Tile::Lhs : Tile::Rhs;
  if (tile == own || tile == Tile::Result)
    tile = tile == own ? Tile::Result : own;
  return s.g.make<DotOp>(operands[0], operands[1], ArrayRef(axes), typeOf(s.g).getElementType(),
                         tile);
}

Expr ofTranspose(const Site &s, TransposeOp op) {
  SmallVector<int64_t> inverse(op.getAxes().size());
  for (auto [to, from] : llvm::enumerate(op.getAxes()))
    inverse[from] = static_cast<int64_t>(to);
  return s.g.make<TransposeOp>(typeOf(s.g).withShape(s.x.shape()), s.g.value(), ArrayRef(inverse));
}

Expr inserted(const Expr &x, const Expr &base, ArrayRef<Size> starts) {
  return x.make<InsertOp>(base.value().getType(), x.value(), base.value(), starts);
}

/// Puts each element along `axis` at `place` in a run of `step`, among zeros.
Expr spread(const Expr &x, size_t axis, int64_t step, const Size &place) {
  Shape split(x.shape()), joined(x.shape()), starts(x.shape().size() + 1);
  split.insert(split.begin() + axis + 1, 1);
  Expr column = x.reshape(split);
  split[axis + 1] = step;
  starts[axis + 1] = place;
  joined[axis] *= step;
  return inserted(column, x.constant(0).broadcast(split), starts).reshape(joined);
}

Expr ofSlice(const Site &s, SliceOp op) {
  Expr g = s.g;
  Shape starts(op.getStarts()), padded(s.x.shape());
  for (auto [axis, step] : llvm::enumerate(op.getSteps())) {
    Shape shape(g.shape()), from(shape.size());
    SmallVector<int64_t> steps(shape.size(), 1);
    Size count = shape[axis];
    if (step < 0) {
      from[axis] = count - 1;
      steps[axis] = -1;
      g = g.slice(shape, from, steps);
      starts[axis] += (count - 1) * step;
    }
    // Whole runs, so that `x[1::2]` fills its axis exactly; the last may reach past the end.
    if (int64_t run = std::abs(step); run > 1 && count != 1) {
      Size place = mod(starts[axis], run);
      g = spread(g, axis, run, place);
      starts[axis] = starts[axis] - place;
      padded[axis] = max(padded[axis], starts[axis] + count * run);
    }
  }
  size_t rank = starts.size();
  return inserted(g, s.zero.broadcast(padded), starts)
      .slice(s.x.shape(), Shape(rank), SmallVector<int64_t>(rank, 1));
}

Expr ofInsert(const Site &s, InsertOp op) {
  ArrayRef<Size> shape = shapeOf(op.getInput());
  if (s.position == 0)
    return s.g.slice(shape, op.getStarts(), SmallVector<int64_t>(shape.size(), 1));
  return inserted(s.zero.broadcast(shape), s.g, op.getStarts());
}

/// The axes of the indices become one, along which the cotangent is summed into the table's.
Expr ofGather(const Site &s, GatherOp op) {
  size_t axis = op.getAxis();
  Shape merged(s.x.shape()), flat(merged.size(), 1);
  merged[axis] = flat[axis] = product(shapeOf(op.getIndices()));
  Value values = s.g.reshape(merged), indices = s.operand(1).reshape(flat);
  return s.g.make<ScatterOp>(typeOf(s.g).withShape(s.x.shape()), values, indices, op.getAxisAttr());
}

} // namespace

bool passesGradient(OpOperand &operand) {
  Operation *op = operand.getOwner();
  if (auto custom = dyn_cast<CustomGradientOp>(op))
    return operand.getOperandNumber() >= custom.getValues().size();
  if (op->getNumResults() != 1 || isa<StopGradientOp, ScanOp>(op) ||
      typeOf(operand.get()).isMask() || typeOf(operand.get()).holdsIntegers() ||
      typeOf(op->getResult(0)).isMask())
    return false;
  // The first factor of a square takes the share of both.
  return !(isa<MulOp, FmaOp>(op) && operand.getOperandNumber() == 1 &&
           op->getOperand(0) == op->getOperand(1));
}

std::optional<Expr> pullBack(OpOperand &operand, const Expr &g) {
  Operation *op = operand.getOwner();
  Site s{
      op,           operand.getOperandNumber(), g, g.with(operand.get()), g.with(op->getResult(0)),
      g.constant(0)};
  const Expr &x = s.x, &y = s.y;
  constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
  return TypeSwitch<Operation *, std::optional<Expr>>(op)
      .Case<AddOp, RoundOp, ConvertOp, BroadcastOp, TapeWishOp>([&](Operation *) { return g; })
      .Case([&](NegOp) { return -g; })
      .Case([&](SubOp) { return s.position == 0 ? g : -g; })
      .Case([&](MulOp) { return ofProduct(s); })
      .Case([&](FmaOp) { return s.position == 2 ? g : ofProduct(s); })
      .Case([&](DivOp) { return ofQuotient(s); })
      .Case([&](PowOp) { return ofPower(s); })
      .Case([&](MaximumOp) { return ofExtremum(s, Predicate::LT); })
      .Case([&](MinimumOp) { return ofExtremum(s, Predicate::GT); })
      .Case([&](AbsOp) { return ofAbs(s); })
      .Case([&](ExpOp) { return g * y; })
      .Case([&](WeightOp) { return s.position == 0 ? g * y : -(g * y); })
      .Case([&](LogOp) { return g / x; })
      .Case([&](SqrtOp) { return g / y * 0.5; })
      // One factor at a time: the cube alone overflows sooner than the gradient does.
      .Case([&](RsqrtOp) { return g * y * y * y * -0.5; })
      .Case([&](TanhOp) { return g * (1 - y * y); })
      .Case([&](SigmoidOp) { return g * (y * (1 - y)); })
      .Case([&](ErfOp) { return g * ((-(x * x)).apply<ExpOp>() * kErfSlope); })
      .Case([&](SinOp) { return g * x.apply<CosOp>(); })
      .Case([&](CosOp) { return -(g * x.apply<SinOp>()); })
      .Case([&](SelectOp) {
        return s.position == 1 ? where(s.operand(0), g, s.zero) : where(s.operand(0), s.zero, g);
      })
      .Case([&](ReduceOp reduce) { return ofReduction(s, reduce); })
      .Case([&](DotOp dot) { return ofDot(s, dot); })
      .Case([&](ReshapeOp) { return g.reshape(x.shape()); })
      .Case([&](TransposeOp transpose) { return ofTranspose(s, transpose); })
      .Case([&](SliceOp slice) { return ofSlice(s, slice); })
      .Case([&](InsertOp insert) { return ofInsert(s, insert); })
      .Case([&](GatherOp gather) { return ofGather(s, gather); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace nf
