// Whole-tensor operations on numbers. All index arithmetic of the interpreter is here.
#pragma once

#include "Elementwise.h"

#include "normfuse/Reference/Interpreter.h"

namespace nf::reference {

using Array = ReferenceTensor;
using Integers = llvm::ArrayRef<int64_t>;

/// Of one to three operands, which broadcast.
Array map(const ScalarFunction &function, llvm::ArrayRef<const Array *> operands);
/// A sum, maximum or minimum. The axes are kept, with size 1.
Array reduce(ReduceKind kind, const Array &input, Integers axes);
/// The sum of `lhs * rhs`, as reduce() gives it, with no tensor of all the terms.
Array dot(const Array &lhs, const Array &rhs, Integers shape, Integers axes);

int64_t countOf(Integers shape);
Array filled(Integers shape, double value);
Array broadcast(const Array &input, Integers shape);
Array transpose(const Array &input, Integers axes);
/// As nf.gather and nf.scatter, with the shape of the result.
Array pick(const Array &table, const Array &indices, Integers shape, size_t axis);
Array scatter(const Array &values, const Array &indices, Integers shape, size_t axis);
/// These two give nothing if they would reach outside the larger tensor.
std::optional<Array> slice(const Array &input, Integers shape, Integers starts, Integers steps);
std::optional<Array> insert(const Array &input, Array base, Integers starts);

} // namespace nf::reference
