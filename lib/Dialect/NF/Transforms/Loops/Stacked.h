// Rewrites the work of one step of a loop as work on all of its steps at once.
#pragma once

#include "normfuse/Dialect/NF/Transforms/Formula.h"

namespace nf {

/// A value that differs between steps gains a first axis, along them.
class Stacked {
public:
  Stacked(mlir::OpBuilder &builder, Size length) : builder_(builder), length_(std::move(length)) {}

  void define(mlir::Value value, mlir::Value allSteps) { values_[value] = {allSteps, true}; }
  bool contains(mlir::Value value) const { return values_.contains(value); }
  /// Defines the results of a primitive or a written gradient. An operand that is not defined here
  /// is from outside the loop.
  llvm::LogicalResult add(mlir::Operation *op);

  /// In a form that broadcasts against the steps of a value with `rank` axes.
  Expr aligned(mlir::Value value, size_t rank) const;
  /// With an element for each step.
  Expr whole(mlir::Value value) const;
  Shape withSteps(llvm::ArrayRef<Size> shape) const;

private:
  struct Entry {
    mlir::Value value;
    bool varies = false;
  };
  Entry at(mlir::Value value) const { return values_.lookup_or(value, Entry{value}); }
  llvm::LogicalResult addGradient(CustomGradientOp op);

  mlir::OpBuilder &builder_;
  Size length_;
  llvm::DenseMap<mlir::Value, Entry> values_;
};

/// The operands of `op`, and the earlier values that its regions use.
llvm::SetVector<mlir::Value> valuesUsedBy(mlir::Operation *op);

} // namespace nf
