// What the tape's planner and the split must agree on.
#pragma once

#include "normfuse/Dialect/NF/Transforms/Formula.h"

namespace nf {

/// On an nf.tape.save whose entry the user reads.
inline constexpr llvm::StringLiteral kPinnedAttribute = "nf.pinned";

/// The name that the source gives an op's result, or nothing.
inline llvm::StringRef variableOf(mlir::Operation *op) {
  auto named = llvm::dyn_cast<mlir::NameLoc>(op->getLoc());
  return named ? named.getName().getValue() : llvm::StringRef();
}

/// A product's epilogue can store a mask at one bit an element.
inline bool isKeptInBits(mlir::Value value, const llvm::DenseSet<mlir::Value> &afterProducts) {
  return typeOf(value).isMask() && rankOf(value) > 0 && afterProducts.contains(value);
}

} // namespace nf
