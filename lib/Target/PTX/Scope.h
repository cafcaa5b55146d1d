// Emits the body of a nest: values that differ within a pack become vectors, and the rest scalars.
#pragma once

#include "Memory.h"

#include "normfuse/Target/Common/NestValues.h"

namespace nf::ptx {

/// A row or a pack works on a copy.
class Scope : public NestValues {
public:
  /// Computes what is the same everywhere. `slices` threads of the block share each kernel.total.
  Scope(KernelBuilder &b, const kernel::NestAnalysis &analysis, const Packing &packing,
        int slices = 1);

  /// Computes all that does not vary by column and waits for no further reduction.
  void computeRow(const Pack &row);
  /// Computes those of `ops` that are not yet defined.
  void computePack(llvm::ArrayRef<mlir::Operation *> ops, const Pack &pack);

private:
  mlir::Value emit(mlir::Operation *op, const Pack &pack);
  /// The value of a load, index or total in one lane.
  mlir::Value emitLane(mlir::Operation *op, const Pack &pack, int lane);
  mlir::Value emitIndex(kernel::IndexOp op, const Place &place, int lane);
  mlir::Value emitTotal(kernel::TotalOp op, const Place &place, int lane);
  mlir::Value emitCollect(kernel::CollectOp op, const Pack &pack);
  /// Of a load.
  Access accessOf(mlir::Operation *op) const;

  KernelBuilder &b_;
  const kernel::NestAnalysis &analysis_;
  const Packing &packing_;
  int slices_;
};

} // namespace nf::ptx
