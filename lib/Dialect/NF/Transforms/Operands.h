// The views and roundings between a value and the products that take it.
#pragma once

#include "normfuse/Dialect/NF/Transforms/Formula.h"

namespace nf {

/// Whether it is a view that shows every element of its input.
bool isWholeView(mlir::Operation *op);
mlir::Value behindWholeViews(mlir::Value value);

/// Rounds each operand ahead of its views, so that all products of one value share the rounded one.
/// What was read from memory in the operand's type needs no rounding.
void roundOperandsBeforeViews(mlir::func::FuncOp function);

} // namespace nf
