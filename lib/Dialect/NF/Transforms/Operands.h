// The views and roundings between a value and the products that take it.
#pragma once

#include "normfuse/Dialect/NF/Transforms/Formula.h"
#include "normfuse/Support/PrologueCosts.h"
#include "normfuse/Support/SizeFacts.h"

namespace nf {

/// Whether it is a view that shows every element of its input.
bool isWholeView(mlir::Operation *op);
mlir::Value behindWholeViews(mlir::Value value);

/// Rounds each operand ahead of its views, so that all products of one value share the rounded one.
/// What was read from memory in the operand's type needs no rounding.
void roundOperandsBeforeViews(mlir::func::FuncOp function);

/// Whether `cost` operations on each element of an operand, done in the prologues of its `uses`,
/// would take longer than a kernel of their own.
bool isTooSlowInPrologue(int64_t cost, llvm::ArrayRef<mlir::OpOperand *> uses,
                         const PrologueCosts &costs, SizeFacts &facts);

} // namespace nf
