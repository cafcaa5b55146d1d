// exp and log, and the functions made from them.

#include "Coefficients.h"
#include "Formulas.h"
#include "Wide.h"

#include <numbers>

namespace nf::formulas {
namespace {

/// 2^(biased - bias). Only as many low bits count as a float has above its fraction.
Real powerOfTwo(Int biased, Real like) { return fromBits(biased << like.fractionBits()); }

/// e^r - 1 - r, divided by r^2, for |r| <= ln(2) / 2.
Real expTail(Real r) { return polynomial(r, tableFor(r, kExpF32, kExpF64)); }

/// x = n ln 2 + high + low, with x first clamped to where e^x has become zero or infinite.
class ExpReduction {
public:
  explicit ExpReduction(Real x)
      : x_(x.isF32() ? atLeast(atMost(x, 89), -104) : atLeast(atMost(x, 710), -746)),
        n_(nearestInteger(x_, std::numbers::log2e, 2 * x.exponentBias())) {}

  /// Exact.
  Real high() const { return mulAdd(n_.value, -ln2()[0], x_); }
  Real plusLow(Real addend) const { return mulAdd(n_.value, -ln2()[1], addend); }

  Real n() const { return n_.value; }
  /// e^(high + low)
  Real unscaled() const {
    Real r = plusLow(high()), one = r.constant(1);
    return mulAdd(mulAdd(expTail(r), r, one), r, one);
  }

  /// y * 2^n. Each of two factors is a normal number, so the product overflows, or rounds to a
  /// subnormal number, by itself.
  Real scale(Real y) const {
    Real first = powerOfTwo(n_.lowBits >> 1, y);
    Real second = fromBits((n_.lowBits << y.fractionBits()) - bitsOf(first));
    return y * first * second;
  }

private:
  llvm::ArrayRef<double> ln2() const { return tableFor(x_, kLn2F32, kLn2F64); }

  Real x_;
  Rounded n_;
};

Real exp(Wide x) {
  ExpReduction reduction(x.high);
  // Where the high part was clamped, the low part may be anything.
  Real low = select(abs(x.high) > 1000, 0, x.low);
  Wide r = exactSum(reduction.high(), reduction.plusLow(low));
  Wide head = exactSum(r.high.constant(1), r.high);
  Real small = mulAdd(head.high, r.low, head.low);
  Real tail = expTail(r.high);
  return reduction.scale(head.high + mulAdd(r.high * r.high, tail, small));
}

/// x = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
struct LogReduction {
  Real exponent;
  Real f;
};

/// For positive finite x.
LogReduction reduceForLog(Real x) {
  int fractionBits = x.fractionBits();
  Mask isSubnormal = x < std::ldexp(1, 1 - x.exponentBias());
  Int bits = bitsOf(select(isSubnormal, x * std::ldexp(1, fractionBits), x));
  Int exponent = shiftRightSigned(bits - bitsOf(x.constant(std::numbers::sqrt2 / 2)), fractionBits);
  Real f = fromBits(bits - (exponent << fractionBits)) - 1;
  Real scaled = toReal(exponent);
  return {select(isSubnormal, scaled - fractionBits, scaled), f};
}

/// log(x) to 64 bits, which is what survives a multiplication that may reach 745.
Wide wideLog(Real x) {
  auto [exponent, f] = reduceForLog(x);
  Wide s = f / exactSum(f.constant(2), f);
  Wide z = s * s;
  Wide series = Wide::constant(x, kTwoThirds) + z.high * polynomial(z.high, kWideLog);
  Wide twoS{s.high * 2, s.low * 2};
  Wide ofExponent{exponent * kLn2F64[0], exponent * kLn2F64[1]};
  return normalized(ofExponent + (twoS + s * z * series));
}

/// x^y for positive finite x.
Real positivePower(Real x, Real y) {
  // Beyond this, the result is 0, 1 or infinite whatever x is.
  y = atLeast(atMost(y, 0x1p70), -0x1p70);
  if (!x.isF32())
    return exp(wideLog(x) * y);
  Real logarithm = log(toF64(x));
  return toF32(exp(toF64(y) * logarithm));
}

/// True of the infinities too.
Mask isInteger(Real x) {
  Real a = abs(x);
  double firstWithoutFraction = std::ldexp(1, x.fractionBits());
  Mask isLarge = a >= firstWithoutFraction;
  return isLarge | (a + firstWithoutFraction - firstWithoutFraction == a);
}

} // namespace

Real exp(Real x) {
  ExpReduction reduction(x);
  return reduction.scale(reduction.unscaled());
}

std::pair<Real, Real> expInParts(Real x) {
  ExpReduction reduction(x);
  return {reduction.unscaled(), reduction.n()};
}

// Beside 1, e^x need not become subnormal, so one power of two scales it. That is 2^(n - 1), which
// is finite up to the largest x.
Real onePlusExp(Real x) {
  x = x.isF32() ? atLeast(atMost(x, 89), -30) : atLeast(atMost(x, 710), -50);
  Rounded n = nearestInteger(x, std::numbers::log2e, x.exponentBias() - 1);
  llvm::ArrayRef<double> ln2 = tableFor(x, kLn2F32, kLn2F64);
  Real r = mulAdd(n.value, -ln2[1], mulAdd(n.value, -ln2[0], x));
  llvm::SmallVector<double> doubled{2, 2};
  for (double coefficient : tableFor(x, kExpF32, kExpF64))
    doubled.push_back(2 * coefficient);
  return mulAdd(polynomial(r, doubled), powerOfTwo(n.lowBits, x), x.constant(1));
}

Real log(Real x) {
  auto [exponent, f] = reduceForLog(x);
  llvm::ArrayRef<double> ln2 = tableFor(x, kLn2F32, kLn2F64);
  // log(1 + f) = 2 atanh(s), and 2s = f - s f, so the leading term f carries no rounding.
  Real s = f / (f + 2);
  Real z = s * s;
  Real slope = mulAdd(z, polynomial(z, tableFor(x, kLogF32, kLogF64)), -f);
  Real result = mulAdd(exponent, ln2[0], f + mulAdd(s, slope, exponent * ln2[1]));

  result = select(x < kInfinity, result, x);
  result = select(x == 0, -kInfinity, result);
  return select(x < 0, kNaN, result);
}

Real pow(Real x, Real y) {
  Real a = abs(x);
  Real result = positivePower(a, y);
  Mask isZero = a == 0;
  Mask isInfinite = a == kInfinity;
  Real limit = select(y < 0, 1.0 / a, a);
  result = select(isZero | isInfinite, limit, result);

  Mask isWhole = isInteger(y);
  Mask isOdd = isWhole & !isInteger(y * 0.5);
  result = select(isOdd, copySign(result, x), result);
  Mask hasNoRealRoot = (x < 0) & !(isWhole | isInfinite);
  result = select(hasNoRealRoot | isNaN(x) | isNaN(y), kNaN, result);
  return select((x == 1) | (y == 0), 1, result);
}

Real tanh(Real x) {
  // tanh(a) = q / (q + 2) with q = e^2a - 1. It rounds to 1 before the clamp.
  Real a = atMost(abs(x), x.isF32() ? 10 : 20);
  Real twoA = a + a;
  Rounded n = nearestInteger(twoA, std::numbers::log2e, x.exponentBias());
  // One part of ln 2 is enough: where n is large, q hardly matters.
  Real r = mulAdd(n.value, -std::numbers::ln2, twoA);
  Real tail = expTail(r);
  Real expm1OfR = mulAdd(r * r, tail, r);
  Real scale = powerOfTwo(n.lowBits, x);
  Real q = mulAdd(scale, expm1OfR, scale - 1);
  return copySign(q / (q + 2), x);
}

Real erf(Real x) {
  Real a = atMost(abs(x), x.isF32() ? 4 : 6);
  Real near = mulAdd(a, polynomial(a * a, tableFor(x, kErfNearF32, kErfNearF64)), a);
  Real far = 1.0 - exp(polynomial(a - 1, tableFor(x, kErfFarF32, kErfFarF64)));
  return copySign(select(a > 1, far, near), x);
}

} // namespace nf::formulas
