// What each sweep along a row computes, what that costs, and what is better kept than redone.
#pragma once

#include "normfuse/Dialect/Kernel/IR/NestAnalysis.h"

#include "llvm/ADT/MapVector.h"

namespace nf::cpu {

inline int64_t bytesOf(mlir::Type type) { return type.getIntOrFloatBitWidth() / 8; }

/// A run is the elements that differ only along the axis that vectors follow.
class Nest : public kernel::NestAnalysis {
public:
  enum class Runs : uint8_t { AlongColumns, AlongRows };
  /// Runs follow the last axis of the columns or of the rows.
  explicit Nest(kernel::NestOp op, Runs runs = Runs::AlongColumns);

  llvm::ArrayRef<Size> rowAxes() const { return nest().getRows(); }
  llvm::ArrayRef<Size> columnAxes() const { return nest().getColumns(); }
  size_t runAxis() const { return runAxis_; }
  /// Such values are vectors, and all others scalars.
  bool variesAlongRun(mlir::Value value) const { return alongRun_.contains(value); }

private:
  size_t runAxis_;
  llvm::DenseSet<mlir::Value> alongRun_;
};

/// Values that vary along a run and wait on the stack, each with the first phase that reads it
/// from there.
using KeptValues = llvm::MapVector<mlir::Value, int>;
/// The sweep before a task's first row, which computes the kept values that all rows share.
inline constexpr int kPrelude = -1;

/// What one sweep does for each column.
struct SweepWork {
  /// In order. One whose value is reloaded is listed without the ops that lead to it.
  llvm::SmallVector<mlir::Operation *> ops;
  /// Reductions along the row or its segments, and partials.
  llvm::SmallVector<mlir::Operation *> reductions;
  /// Stores and accumulations.
  llvm::SmallVector<mlir::Operation *> writes;
  /// Roughly, the vector instructions for one register of elements.
  int64_t cost = 0;
};

/// Roughly, the vector instructions for one register of elements, if each op runs once.
int64_t costOf(const Nest &nest);
SweepWork workOf(const Nest &nest, int phase, const KeptValues &kept);
bool isReloaded(mlir::Value value, int phase, const KeptValues &kept);

/// Of a reduction, an accumulation or a partial.
ReduceKind kindOf(mlir::Operation *op);
/// What a reduction, accumulation, partial or store takes in: its value, or the two factors of a
/// product that is summed, which make one fused multiply-add.
llvm::SmallVector<mlir::Value, 2> termsOf(mlir::Operation *consumer);

/// The values that are the same in every row and cost more than a load.
KeptValues worthHoisting(const Nest &nest);
/// `kept`, and the values that a later phase needs again and that cost more than a store and a
/// load.
KeptValues worthKeeping(const Nest &nest, KeptValues kept);

/// A condition that holds from one constant place in a run to another, as those of `concat` do.
struct Window {
  int64_t begin, end;
};
std::optional<Window> windowOf(mlir::Operation *op);

} // namespace nf::cpu
