#pragma once

#include "Emitter.h"

namespace nf::frontend {

/// `lhs @ rhs`, as numpy.matmul has it.
Result<Value> matrixProduct(Emitter &emitter, Position position, const Argument &lhs,
                            const Argument &rhs);

} // namespace nf::frontend
