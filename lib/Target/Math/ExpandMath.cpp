#include "normfuse/Target/Math/ExpandMath.h"

#include "Formulas.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Pass/Pass.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace nf {
namespace {

using formulas::Real;
using Formula = Real (*)(ArrayRef<Real> operands);

template <Real (*function)(Real)>
Real unary(ArrayRef<Real> operands) {
  return function(operands[0]);
}

Real power(ArrayRef<Real> operands) { return formulas::pow(operands[0], operands[1]); }

Formula formulaFor(Operation *op) {
  return llvm::TypeSwitch<Operation *, Formula>(op)
      .Case([](math::ExpOp) { return unary<formulas::exp>; })
      .Case([](math::LogOp) { return unary<formulas::log>; })
      .Case([](math::TanhOp) { return unary<formulas::tanh>; })
      .Case([](math::ErfOp) { return unary<formulas::erf>; })
      .Case([](math::SinOp) { return unary<formulas::sin>; })
      .Case([](math::CosOp) { return unary<formulas::cos>; })
      .Case([](math::RsqrtOp) { return unary<formulas::rsqrt>; })
      .Case([](math::PowFOp) { return power; })
      .Default(Formula{});
}

bool isSupported(Type type) {
  if (auto vectorType = dyn_cast<VectorType>(type); vectorType && vectorType.getRank() == 1)
    type = vectorType.getElementType();
  return type.isF32() || type.isF64();
}

LogicalResult expand(Operation *op, Formula formula) {
  Type type = op->getResult(0).getType();
  if (!isSupported(type))
    return op->emitOpError("cannot be expanded on ")
           << type << "; expected f32, f64 or a 1-D vector of them";
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  SmallVector<Real, 2> operands;
  for (Value operand : op->getOperands())
    operands.emplace_back(builder, operand);
  op->getResult(0).replaceAllUsesWith(formula(operands).value());
  op->erase();
  return success();
}

/// The divisor of a sigmoid has a shorter formula than its parts.
void expandOnePlusExp(math::ExpOp op) {
  auto sum = op->hasOneUse() ? dyn_cast<arith::AddFOp>(*op->user_begin()) : nullptr;
  if (!sum || !isSupported(op.getType()) ||
      !matchPattern(sum.getLhs() == op ? sum.getRhs() : sum.getLhs(), m_OneFloat()))
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  sum.replaceAllUsesWith(formulas::onePlusExp({builder, op.getOperand()}).value());
  sum.erase();
  op.erase();
}

struct ExpandMathPass : PassWrapper<ExpandMathPass, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExpandMathPass)

  StringRef getArgument() const override { return "nf-expand-math"; }
  StringRef getDescription() const override {
    return "Expand elementary functions into arithmetic that calls no library";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry
        .insert<arith::ArithDialect, LLVM::LLVMDialect, scf::SCFDialect, vector::VectorDialect>();
  }

  void runOnOperation() override {
    SmallVector<math::ExpOp> exponentials;
    getOperation()->walk([&](math::ExpOp op) { exponentials.push_back(op); });
    llvm::for_each(exponentials, expandOnePlusExp);
    getOperation()->walk([&](Operation *op) {
      if (Formula formula = formulaFor(op); formula && failed(expand(op, formula)))
        signalPassFailure();
    });
  }
};

} // namespace

std::pair<Value, Value> expandExpInParts(ImplicitLocOpBuilder &builder, Value x) {
  auto [y, n] = formulas::expInParts({builder, x});
  return {y.value(), n.value()};
}

std::unique_ptr<Pass> createExpandMathPass() { return std::make_unique<ExpandMathPass>(); }

} // namespace nf
