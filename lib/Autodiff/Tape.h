// What the tape's planner and the split must agree on.
#pragma once

#include "normfuse/Dialect/NF/Transforms/Formula.h"

namespace nf {

/// A product's epilogue can store a mask at one bit an element.
inline bool isKeptInBits(mlir::Value value, const llvm::DenseSet<mlir::Value> &afterProducts) {
  return typeOf(value).isMask() && rankOf(value) > 0 && afterProducts.contains(value);
}

} // namespace nf
