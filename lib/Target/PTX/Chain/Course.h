// Which lines of a chain a block holds, and which it streams.
#pragma once

#include "../Product/Tiles.h"
#include "ChainSchedule.h"

namespace nf::ptx {

/// On each axis of the middle.
using Index = llvm::SmallVector<Int, 4>;

class Course {
public:
  /// Of block `number` among those of `role`.
  Course(KernelBuilder &b, const kernel::Chain &chain, const ChainSchedule &schedule,
         const Role &role, Int number);

  /// The streamed lines at which a held one has elements. `begin` is null if it is always 0.
  struct Reach {
    Int begin, end;
  };
  struct Step {
    /// Of its first line, with 0 on the held axes.
    Index index;
    /// Its lines; `count` may be more than it takes.
    Span lines;
    /// Whether the block has all its elements.
    mlir::Value isWhole;
  };

  /// Has 0 on the streamed axes. A line beyond the last stands for the last, so it can be read.
  Index indexOf(Int heldLine) const;
  Reach reachOf(const Index &held) const;
  Step step(Int number) const;
  /// The axis along which a step's lines lie.
  size_t streamAxis() const { return batch_.size() + chain_.group.size() + (role_.isDown ? 0 : 1); }
  /// The element at a held line and a line of a step. Unless the step `isWhole`, a line beyond the
  /// last stands for the last.
  Pack placeOf(const Index &held, const Step &step, Coordinate line, bool isWhole) const;

  Int flatBatch, cut, share;
  Span held;
  Int steps;

private:
  KernelBuilder &b_;
  const kernel::Chain &chain_;
  const Role &role_;
  Index batch_;
  Int firstStep_;
  /// What all the held lines reach.
  Reach common_;
};

/// The index of a held line in an epilogue's nest, whose rows it names.
Index epilogueRowOf(const kernel::Chain &chain, const Role &role, const Index &batch, Int line);

} // namespace nf::ptx
