#include "Elementwise.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numbers>

namespace nf::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
double geluTanh(double x) {
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

bool compare(Predicate predicate, double a, double b) {
  switch (predicate) {
  case Predicate::EQ:
    return a == b;
  case Predicate::NE:
    return a != b;
  case Predicate::LT:
    return a < b;
  case Predicate::LE:
    return a <= b;
  case Predicate::GT:
    return a > b;
  case Predicate::GE:
    break;
  }
  return a >= b;
}

} // namespace

double maximum(double a, double b) {
  return std::isnan(a) || a > b || (a == b && std::signbit(b)) ? a : b;
}

double minimum(double a, double b) { return -maximum(-a, -b); }

#define NF_MEANS(Op, expression)                                                                   \
  Case([](Op op) {                                                                                 \
    return [=]([[maybe_unused]] double a, [[maybe_unused]] double b,                               \
               [[maybe_unused]] double c) mutable -> double { return expression; };                \
  })

ScalarFunction scalarFunctionOf(mlir::Operation *op) {
  return llvm::TypeSwitch<mlir::Operation *, ScalarFunction>(op)
      .NF_MEANS(AbsOp, std::abs(a))
      .NF_MEANS(ExpOp, std::exp(a))
      .NF_MEANS(TapeWishOp, a)
      .NF_MEANS(WeightOp, std::exp(a - b))
      .NF_MEANS(LogOp, std::log(a))
      .NF_MEANS(SqrtOp, std::sqrt(a))
      .NF_MEANS(RsqrtOp, 1 / std::sqrt(a))
      .NF_MEANS(TanhOp, std::tanh(a))
      .NF_MEANS(SigmoidOp, sigmoid(a))
      .NF_MEANS(ErfOp, std::erf(a))
      .NF_MEANS(SinOp, std::sin(a))
      .NF_MEANS(CosOp, std::cos(a))
      .NF_MEANS(NegOp, -a)
      .NF_MEANS(StopGradientOp, a)
      .NF_MEANS(ConvertOp, a)
      .NF_MEANS(HoistOp, a)
      .NF_MEANS(RoundOp, roundTo(dtypeOf(op.getTo()), a))
      .NF_MEANS(AddOp, a + b)
      .NF_MEANS(SubOp, a - b)
      .NF_MEANS(MulOp, (a * b))
      .NF_MEANS(DivOp, a / b)
      .NF_MEANS(PowOp, std::pow(a, b))
      .NF_MEANS(FmaOp, std::fma(a, b, c))
      .NF_MEANS(MaximumOp, maximum(a, b))
      .NF_MEANS(MinimumOp, minimum(a, b))
      .NF_MEANS(CompareOp, compare(op.getPredicate(), a, b))
      .NF_MEANS(AndOp, a != 0 && b != 0)
      .NF_MEANS(OrOp, a != 0 || b != 0)
      .NF_MEANS(NotOp, a == 0)
      .NF_MEANS(SelectOp, a != 0 ? b : c)
      .NF_MEANS(ReluOp, a <= 0 ? 0 : a)
      .NF_MEANS(LeakyReluOp, a > 0 ? a : a * b)
      .NF_MEANS(SiluOp, (a * sigmoid(a)))
      .NF_MEANS(GeluOp, gelu(a))
      .NF_MEANS(GeluTanhOp, geluTanh(a))
      .NF_MEANS(ClipOp, minimum(maximum(a, b), c))
      .Default([](mlir::Operation *) { return nullptr; });
}

} // namespace nf::reference
