// How a thread takes several elements, a pack, at a time.
#pragma once

#include "normfuse/Dialect/Kernel/IR/NestAnalysis.h"
#include "normfuse/Support/SizeFacts.h"

namespace nf::ptx {

/// The most that one instruction of one thread moves.
inline constexpr int kAccessBytes = 16;

inline int bytesOf(mlir::Type type) { return static_cast<int>(type.getIntOrFloatBitWidth() / 8); }
/// The buffer of a load, store, total, accumulation or partial; null for other ops.
mlir::Value bufferOf(mlir::Operation *op);
/// The mask of a load or total; null if it has none.
mlir::Value maskOf(mlir::Operation *op);
/// Whether a load or store is of a buffer with one bit an element.
bool isOfBits(mlir::Operation *access);
/// Whether neighbouring rows read the same elements, which are then found in the cache.
bool isWeight(mlir::Operation *op);
/// The values of a nest that change along one of its axes, counted rows first.
llvm::DenseSet<mlir::Value> valuesAlong(kernel::NestOp nest, size_t axis);

struct Packing {
  /// A power of two that divides the axis.
  int lanes = 1;
  /// The innermost column axis, or if `isAcrossRows`, the last row axis.
  size_t axis = 0;
  bool isAcrossRows = false;
  /// The values that differ within a pack. They are vectors, and the rest scalars.
  llvm::DenseSet<mlir::Value> vectors;
  /// The lanes that one instruction moves, where that is more than one.
  llvm::DenseMap<mlir::Operation *, int> accessLanes;

  bool isVector(mlir::Value value) const { return vectors.contains(value); }
  /// The columns in a pack.
  int columns() const { return isAcrossRows ? 1 : lanes; }
  int lanesOf(mlir::Operation *access) const { return std::max(1, accessLanes.lookup(access)); }
  /// Whether `cp.async` can move a pack of `load` to shared memory, in whole slots.
  bool canCopyAsync(mlir::Operation *load) const;
};

/// Whether more of the nest's tensors have neighbouring rows side by side than neighbouring
/// columns.
bool liesAcrossRows(const kernel::NestAnalysis &analysis);

/// Packs of one element.
Packing singleElements(kernel::NestOp nest, bool isAcrossRows = false);
/// Without `mostLanes`, a pack fills one access of the nest's activations.
Packing choosePacking(const kernel::NestAnalysis &analysis, SizeFacts &facts,
                      bool isAcrossRows = false, std::optional<int> mostLanes = {});

} // namespace nf::ptx
