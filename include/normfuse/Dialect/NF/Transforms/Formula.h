// Writing and analysing formulas in the nf dialect.
#pragma once

#include "normfuse/Dialect/NF/IR/Ports.h"

#include "mlir/IR/PatternMatch.h"

namespace nf {

/// A value that builds ops when used in arithmetic, so that a rule reads as its formula.
class Expr {
public:
  Expr(mlir::OpBuilder &builder, mlir::Location location, mlir::Value value)
      : builder_(&builder), location_(location), value_(value) {}

  operator mlir::Value() const { return value_; }
  mlir::Value value() const { return value_; }
  llvm::ArrayRef<Size> shape() const { return shapeOf(value_); }

  /// Another value, built at the same place.
  Expr with(mlir::Value value) const { return {*builder_, location_, value}; }
  template <typename Op, typename... Arguments>
  Expr make(const Arguments &...arguments) const {
    return with(builder_->createOrFold<Op>(location_, arguments...));
  }
  template <typename Op>
  Expr apply() const {
    return make<Op>(value_);
  }

  /// Scalars of this value's element type.
  Expr constant(double number) const;
  Expr size(const Size &size) const;

  Expr compare(Predicate predicate, mlir::Value other) const;
  Expr compare(Predicate predicate, double number) const;
  Expr convert(mlir::Type elementType) const;
  Expr broadcast(llvm::ArrayRef<Size> shape) const;
  Expr reshape(llvm::ArrayRef<Size> shape) const;
  Expr transpose(llvm::ArrayRef<int64_t> axes) const;
  /// With its last two axes swapped.
  Expr transposed() const;
  Expr slice(llvm::ArrayRef<Size> shape, llvm::ArrayRef<Size> starts,
             llvm::ArrayRef<int64_t> steps) const;
  Expr reduce(ReduceKind kind, llvm::ArrayRef<int64_t> axes) const;
  Expr sum(llvm::ArrayRef<int64_t> axes) const { return reduce(ReduceKind::Sum, axes); }

  Expr operator-() const { return apply<NegOp>(); }

private:
  mlir::OpBuilder *builder_;
  mlir::Location location_;
  mlir::Value value_;
};

#define NF_EXPR_OPERATOR(symbol, Op)                                                               \
  inline Expr operator symbol(const Expr &a, const Expr &b) {                                      \
    return a.make<Op>(a.value(), b.value());                                                       \
  }                                                                                                \
  inline Expr operator symbol(const Expr &a, double b) { return a symbol a.constant(b); }          \
  inline Expr operator symbol(double a, const Expr &b) { return b.constant(a) symbol b; }
NF_EXPR_OPERATOR(+, AddOp)
NF_EXPR_OPERATOR(-, SubOp)
NF_EXPR_OPERATOR(*, MulOp)
NF_EXPR_OPERATOR(/, DivOp)
#undef NF_EXPR_OPERATOR

inline Expr where(const Expr &condition, const Expr &a, const Expr &b) {
  return a.make<SelectOp>(condition.value(), a.value(), b.value());
}

/// A location with no variable's name, for the ops that help to compute a named value.
mlir::Location unnamed(mlir::Location location);
/// Replaces `op` by `value`, broadcast if need be, which inherits its name.
void replaceKeepingName(mlir::RewriterBase &rewriter, mlir::Operation *op, const Expr &value);

bool isPrimitive(mlir::Operation *op);
/// Whether it is a product that nf-chain-products has marked.
inline bool isChained(mlir::Operation *op) {
  auto dot = llvm::dyn_cast_if_present<DotOp>(op);
  return dot && dot.getTile();
}
/// The scores of chains, and what maps compute from them.
llvm::DenseSet<mlir::Value> tileValues(mlir::func::FuncOp function);

/// How many elements lie along `axes`.
Size countAlong(llvm::ArrayRef<Size> shape, llvm::ArrayRef<int64_t> axes);
/// The axes whose size is not 1.
llvm::SmallVector<int64_t> longAxes(llvm::ArrayRef<Size> shape);
inline size_t rankOf(mlir::Value value) { return longAxes(shapeOf(value)).size(); }
/// By value: the highest rankOf() among the values that are computed from it, itself included.
/// A product ends the search.
llvm::DenseMap<mlir::Value, size_t> ranksAhead(mlir::func::FuncOp function, bool crossesReductions);
/// `n`, if `value` is `x - sum(x) / n` with the sum over `axes`.
std::optional<Size> divisorOfCentred(mlir::Value value, llvm::ArrayRef<int64_t> axes);

/// The values computed from a cotangent, with the cotangents themselves.
llvm::DenseSet<mlir::Value> backwardValues(mlir::func::FuncOp function);
/// The products, and the values of their size that a map computes from them.
llvm::DenseSet<mlir::Value> valuesAfterProducts(mlir::func::FuncOp function);
/// Whether two products have one operand in common, and the same loops.
bool canShareKernel(DotOp a, DotOp b);
/// `roots` and every value that they are computed from.
llvm::DenseSet<mlir::Value> valuesBehind(mlir::ValueRange roots);
/// Folds, merges equal ops and drops unused ones. No value changes by a bit.
void tidy(mlir::func::FuncOp function);

} // namespace nf
