// Emits the body of a nest: values that vary along a run become vectors, and the rest scalars.
#pragma once

#include "Memory.h"
#include "Work.h"

#include "normfuse/Target/Common/NestValues.h"

namespace nf::cpu {

/// A row or a pack works on a copy.
class Scope : public NestValues {
public:
  /// Computes what is the same everywhere.
  Scope(KernelBuilder &b, const Nest &nest);

  /// Computes all that does not vary by column and waits for no further reduction.
  void computeRow(const Place &row);
  /// The same for a pack of rows, in a nest whose runs follow them.
  void computeRows(const Pack &rows);
  /// The same for all that does not vary along a run.
  void computeRun(const Place &run);
  /// Computes an op that varies along a run, and whose operands are known.
  void compute(mlir::Operation *op, const Pack &pack);
  /// Computes every such op. LLVM drops those that go unused.
  void computePack(const Pack &pack);
  /// Computes those of `ops` that are not yet known, whether or not they vary along a run.
  void computeAll(llvm::ArrayRef<mlir::Operation *> ops, const Pack &pack);

  /// `running`, a scalar or a vector, combined with what a reduction or accumulation takes in.
  mlir::Value absorb(mlir::Operation *consumer, mlir::Value running) const;

private:
  mlir::Value emitScalar(mlir::Operation *op, const Place &place) const;
  mlir::Value emitVector(mlir::Operation *op, const Pack &pack) const;
  mlir::Value emitArithmetic(mlir::Operation *op, std::optional<int64_t> lanes) const;
  mlir::Value emitPicked(kernel::LoadOp op, const Pack &pack) const;
  mlir::Value emitCollect(kernel::CollectOp op, const Pack &pack) const;
  /// Sums what `load` gives at `first`, moved on for each place in the range `places` of the order.
  mlir::Value collect(kernel::CollectOp op, mlir::Type type, mlir::Value first, Range places,
                      llvm::function_ref<mlir::Value(mlir::Value pointer)> load) const;
  mlir::Value emitTotal(kernel::TotalOp op, mlir::Type type, const Place &place,
                        llvm::function_ref<mlir::Value(mlir::Value pointer)> load) const;

  KernelBuilder &b_;
  const Nest &nest_;
};

} // namespace nf::cpu
