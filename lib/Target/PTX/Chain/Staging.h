// Moves the lines of a chain's matrices to shared memory.
#pragma once

#include "../Product/SharedTile.h"
#include "Course.h"

namespace nf::ptx {

/// Each copy is complete once its group has been awaited and the block has met. What lies beyond a
/// matrix's lines or width arrives as zeros.
class Staging {
public:
  Staging(KernelBuilder &b, const Role &role, const Course &course)
      : b_(b), role_(role), course_(course) {}

  /// The tile starts at `column` of the matrix. Null means that it has the whole width.
  void copyHeld(const StagedMatrix &matrix, Int column, const OperandTile &tile) const;
  void copyStep(const StagedMatrix &matrix, const Course::Step &step, Int column,
                const OperandTile &tile) const;

private:
  struct Source {
    const StagedMatrix &matrix;
    /// The lines of the tile, and how many of them exist.
    int lines;
    Int count;
    Int column;
    /// Whether neighbours in memory are in different lines.
    bool isAcrossLines;
    llvm::function_ref<mlir::Value(Coordinate line)> startOf;
  };

  mlir::Value pointerTo(kernel::MatrixOp matrix, const Index &index) const;
  void copy(const Source &source, const OperandTile &tile) const;
  void copyWide(const Source &source, const OperandTile &tile) const;
  void copyNarrow(const Source &source, const OperandTile &tile) const;

  KernelBuilder &b_;
  const Role &role_;
  const Course &course_;
};

} // namespace nf::ptx
