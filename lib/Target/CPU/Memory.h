// Places in a nest, and how a pack of elements gets from memory to a vector and back.
#pragma once

#include "KernelBuilder.h"

namespace nf::cpu {

/// An index for each of the first axes of a nest. The other axes are at 0.
using Place = llvm::SmallVector<Int, 4>;

/// The indices of element `flat`, in row-major order, of a shape that is not empty.
Place unflatten(KernelBuilder &b, Int flat, llvm::ArrayRef<Size> shape);
/// The position of an index, load, store or total.
Int positionOf(KernelBuilder &b, mlir::Operation *op, const Place &place);
mlir::Value pointerTo(KernelBuilder &b, mlir::Operation *op, mlir::Value buffer,
                      const Place &place);

/// Neighbours along a run, which share a vector.
struct Pack {
  Place place; ///< Of the first lane.
  Int column;  ///< The same, counted along the whole row.
  int lanes = 0;
  Int count; ///< The lanes that lie inside the row, at least 1.

  bool isFull() const { return count.constant() == lanes; }
  mlir::Value laneMask(KernelBuilder &b) const;
};

/// The elements of a pack in one buffer. No byte outside them is touched.
class Access {
public:
  Access(KernelBuilder &b, mlir::Value first, mlir::Type element, Size stride, const Pack &pack);

  /// `mask` is null, a scalar or a vector. The lanes that are not read are zeros or copies.
  mlir::Value load(mlir::Value mask = {}) const;
  /// Each lane from as many elements further on as its lane of `shifts` says.
  mlir::Value loadShifted(Int shifts, mlir::Value mask) const;
  void store(mlir::Value vector) const;

private:
  mlir::Value pointerAt(Int lane) const;
  mlir::Value loadWhere(mlir::Value mask) const;
  mlir::Value gather(Int steps, mlir::Value mask) const;
  Int laneSteps() const;
  mlir::Value loadThroughStack() const;
  mlir::Value loadByPairs() const;
  void storeByPairs(mlir::Value vector) const;
  mlir::Value pairMask() const;
  bool hasMaskedMoves() const;
  bool hasMaskedPairs() const;

  KernelBuilder &b_;
  mlir::Value first_;
  mlir::Type element_;
  mlir::VectorType type_;
  Size stride_;
  const Pack &pack_;
};

} // namespace nf::cpu
