// The tape as a minimum cut between what the forward pass has and what the backward pass needs.
#pragma once

#include "normfuse/Dialect/NF/Transforms/Formula.h"

#include "llvm/ADT/MapVector.h"

namespace nf {

/// How the backward pass comes by a forward value.
enum class Fate : uint8_t { Argument, Kept, Recomputed };
/// In the order of the values' definitions.
using Fates = llvm::MapVector<mlir::Value, Fate>;

/// A rounded value loses nothing in the type that it was rounded to.
mlir::Type keptType(mlir::Value value);

/// Norms are bound by memory, so a value costs its bytes and arithmetic costs nothing. A reduction
/// is never redone, since that takes another sweep, and a product only if it is allowed to be.
class TapeCut {
public:
  explicit TapeCut(mlir::func::FuncOp function);

  /// Where the backward pass uses a value that needs no cotangent.
  llvm::ArrayRef<mlir::OpOperand *> demands() const { return demands_; }
  bool isForward(mlir::Value value) const { return forward_.contains(value); }
  /// The products that may not be redone as yet.
  llvm::SmallVector<DotOp> protectedProducts() const;
  void allowToRedo(DotOp product) { redone_.insert(product); }

  /// Nothing if a value can be neither kept nor recomputed.
  std::optional<Fates> solve() const;
  Size bytesOf(const Fates &fates) const;

private:
  class Network;
  void forbid(mlir::Value wished);

  mlir::func::FuncOp function_;
  llvm::DenseSet<mlir::Value> forward_, afterProducts_, tiles_;
  llvm::SmallVector<mlir::OpOperand *> demands_;
  llvm::SmallVector<mlir::Value> pinned_;
  llvm::DenseSet<mlir::Value> neverKept_, redone_;
};

} // namespace nf
