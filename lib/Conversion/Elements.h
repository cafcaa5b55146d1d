// The values of a fused region, one element at a time.
#pragma once

#include "NestEmitter.h"

#include "normfuse/Dialect/NF/Transforms/Indexing.h"

namespace nf {

/// The `nf.loops` of a member.
llvm::ArrayRef<int64_t> loopsOf(mlir::Operation *op);
/// The loops that a reduction runs along.
llvm::SmallVector<int64_t> reducedLoops(ReduceOp op);

/// By axis of a member's value; a reduction has lost some of its loops.
llvm::SmallVector<int64_t> loopsOfResult(mlir::Value member);

/// A region, as far as its elements depend on the op that holds it.
struct FusedRegion {
  llvm::ArrayRef<Size> space;
  /// The loops that a reduction in the nest can run along.
  llvm::ArrayRef<int64_t> columns;
  /// Of the last block arguments. Any before those are a product's sums.
  mlir::ValueRange inputs;
  mlir::Location location;
  /// As in nf.fused.
  std::optional<int64_t> steps;
};

/// Emits each element once, with strides for the loops of the region's space.
class Elements {
public:
  Elements(mlir::OpBuilder &builder, FusedRegion region, const MemoryMap &memory)
      : builder_(builder), region_(region), memory_(memory) {}

  mlir::Value emit(mlir::Value value, const Index &index);
  /// Gives `value` this element, at whatever index it is asked for.
  void define(mlir::Value value, mlir::Value element) { defined_[value] = element; }
  /// The element of a value that has `nf.loops`.
  mlir::Value member(mlir::Value value) { return emit(value, indexAlong(loopsOfResult(value))); }
  void store(mlir::Value member, const Memory &memory);
  mlir::Value inputOf(ReduceOp op) { return emit(op.getInput(), indexAlong(loopsOf(op))); }
  /// As much of a reduction as lies along the columns, which may be none.
  mlir::Value alongColumns(ReduceOp op);

  LinearForm positionIn(const Memory &memory, const Index &index);

private:
  mlir::Value compute(mlir::Operation *op, const Index &index);
  mlir::Value load(mlir::BlockArgument input, const Index &index);
  const Memory &memoryOf(mlir::BlockArgument input) const;
  mlir::Value maskOf(const Index &index);

  /// An element of memory that a gather or a scatter picks.
  struct Picked {
    const Memory *memory;
    LinearForm first; ///< Where the pick is 0.
    Size pitch;
    mlir::Value mask;
    ConvertOp conversion; ///< Null if the operand has the type of the memory.
  };
  Picked locate(mlir::OpOperand &operand, const Index &result);
  mlir::Value gather(GatherOp op, const Index &index);
  mlir::Value scatter(ScatterOp op, const Index &index);
  kernel::SortOp sortIndices(ScatterOp op, const Index &index);

  /// One element of the scans that have the same operands and body.
  struct Recurrence {
    ScanOp op;
    llvm::SmallVector<mlir::Value> operands, before, after;
  };
  mlir::Value scan(ScanOp op, Index index);
  Recurrence emitStep(ScanOp op, llvm::SmallVector<mlir::Value> operands);
  mlir::Value sumOverSteps(ReduceOp op);

  mlir::Value weightedSum(IntegerOp op);
  mlir::Value randomMask(RandomMaskOp op, const Index &index);
  mlir::Value integer(const Size &position);
  /// The answer, if it is provably the same throughout the nest.
  std::optional<bool> decide(const Bound &bound);
  /// Null for a condition that always holds.
  mlir::Value allOf(llvm::ArrayRef<Bound> bounds);

  mlir::OpBuilder &builder_;
  FusedRegion region_;
  const MemoryMap &memory_;
  std::map<std::pair<mlir::Value, Index>, mlir::Value, ElementOrder> elements_;
  llvm::DenseMap<mlir::Value, mlir::Value> defined_;
  std::map<Bound, mlir::Value> conditions_;
  std::vector<Recurrence> recurrences_;
};

} // namespace nf
