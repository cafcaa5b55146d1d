// The elementary functions, on f32 or f64. Special values are as in C.
#pragma once

#include "Values.h"

#include <cmath>
#include <limits>

namespace nf::formulas {

Real exp(Real x);
/// y and a whole number n, such that y * 2^n rounds to that.
std::pair<Real, Real> expInParts(Real x);
Real onePlusExp(Real x);
Real log(Real x);
Real pow(Real x, Real y);
Real tanh(Real x);
Real erf(Real x);
Real sin(Real x);
Real cos(Real x);
inline Real rsqrt(Real x) { return 1.0 / sqrt(x); }

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// The table for the type of `x`.
inline llvm::ArrayRef<double> tableFor(Real x, llvm::ArrayRef<double> f32,
                                       llvm::ArrayRef<double> f64) {
  return x.isF32() ? f32 : f64;
}

struct Rounded {
  Real value;
  Int lowBits; ///< value + offset, modulo 2^(fractionBits - 1); the higher bits mean nothing.
};

/// The integer nearest to a small x * factor. Adding a number whose last place is 1 rounds with no
/// rounding instruction, which SSE2 lacks, and leaves the integer in the sum's low bits.
inline Rounded nearestInteger(Real x, double factor, int offset = 0) {
  Real shifter = x.constant(std::ldexp(1.5, x.fractionBits()) + offset);
  Real shifted = mulAdd(x, factor, shifter);
  return {shifted - shifter, bitsOf(shifted)};
}

} // namespace nf::formulas
