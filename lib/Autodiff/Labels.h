// Names the entries of a tape in the terms of the source.
#pragma once

#include "normfuse/Dialect/NF/IR/Ports.h"

namespace nf {

/// One for each nf.tape.save of a joint function, in order.
std::vector<std::string> labelsOfTape(mlir::func::FuncOp function);

} // namespace nf
