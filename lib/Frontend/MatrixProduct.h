#pragma once

#include "Emitter.h"

namespace nf::frontend {

/// Gives the operands of a product the one type in which they are multiplied.
void roundForProduct(Emitter &emitter, Position position, llvm::MutableArrayRef<Tensor> operands);

/// `lhs @ rhs`, as numpy.matmul has it.
Result<Value> matrixProduct(Emitter &emitter, Position position, const Argument &lhs,
                            const Argument &rhs);

} // namespace nf::frontend
