// What the targets' emitters of a nest's body share.
#pragma once

#include "normfuse/Dialect/Kernel/IR/NestAnalysis.h"

namespace nf {

/// The values of a nest that are known at one point of a kernel, and what was emitted for each.
class NestValues {
public:
  /// Null if the value is not known here.
  mlir::Value operator[](mlir::Value value) const { return values_.lookup(value); }
  void define(mlir::Value value, mlir::Value emitted) { values_[value] = emitted; }

  /// Whether `op` can be computed from its operands, and has not been.
  bool isReady(mlir::Operation *op) const;

protected:
  using Argument = llvm::function_ref<mlir::Value(mlir::Value)>;
  using Emit = llvm::function_ref<mlir::Value(mlir::Operation *)>;

  bool isKnown(mlir::Value value) const { return values_.contains(value); }
  /// Takes in what the nest uses from outside, and computes what is the same everywhere.
  void computeUniform(const kernel::NestAnalysis &nest, Argument argument, Emit emit);
  /// Computes all that does not vary by column and waits for no further reduction.
  void computeAcrossColumns(const kernel::NestAnalysis &nest, Emit emit);

private:
  void import(mlir::Value outside, Argument argument, Emit emit);

  llvm::DenseMap<mlir::Value, mlir::Value> values_;
};

} // namespace nf
