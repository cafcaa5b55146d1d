// What a caller must know of a formula, as plain data.
#pragma once

#include "normfuse/Compiler/Pipeline.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace nf {

/// Removes the nf.require ops.
std::vector<Check> takeChecks(mlir::func::FuncOp function, const Source &source);
/// Removes the nf.require_indices ops.
std::vector<IndexCheck> takeIndexChecks(mlir::func::FuncOp function, const Source &source);
/// The arguments, then the results that have memory of their own.
std::vector<Operand> operandsOf(mlir::func::FuncOp function);

} // namespace nf
