// Runs the nest of a product's operand: its feeds as vectors of words, its reductions, its stores.
#pragma once

#include "../Scope.h"
#include "Lookahead.h"

namespace nf::cpu {

/// One block of depth.
struct Depth {
  Place outer; ///< Along all depth axes but the last.
  Range inner;
  Int steps;
};

/// One operand within one region. Its rows are the result's rows on the left, and the result's
/// columns on the right.
class Operand {
public:
  /// What vectors run along: one row, or else one step of depth.
  struct Line {
    struct Run {
      Scope scope;
      Place place;
      /// Null if it is sure to exist.
      mlir::Value exists;
    };
    /// Across the depth, a step of pairs has two.
    std::vector<Run> runs;
  };
  /// Sees the values of a pack, with a mask of the lanes that count, or null for all.
  using Visit = llvm::function_ref<void(const Scope &, mlir::Value mask)>;

  Operand(KernelBuilder &b, const ProductSchedule &schedule, const OperandSchedule &own,
          const Workspace &workspace, Place batch, Range rows);

  KernelBuilder &builder() const { return b_; }
  const ProductSchedule &schedule() const { return schedule_; }
  const OperandSchedule &own() const { return own_; }
  /// The elements of a line that make one vector.
  int64_t packLength() const;

  /// `index` is that of a row, or of the step's first element along the last depth axis.
  Line line(const Depth &depth, Int index) const;
  /// For each feed, `count` elements from `first` on, followed by zeros; or null, if the feed
  /// still waits for a reduction.
  Values words(const Line &line, Int first, Int count, Visit visit = nullptr) const;
  /// Fetches what `words` would read `lines` lines further on.
  void prefetch(const Line &line, Int first, int64_t lines) const;
  /// Queues one of `shares` of what packing `rows` over `inner` of the depth would read.
  void announce(const Lookahead &lookahead, Range rows, const Place &outer, Range inner, Int share,
                Int shares) const;

  /// Starts every reduction afresh.
  void clearReductions() const;
  mlir::Value partials(kernel::ReduceOp op, Int row) const;
  /// Moves the partial results of `rows` into their totals.
  void settle(llvm::ArrayRef<kernel::ReduceOp> reductions, Range rows) const;
  /// From here on, lines know these results.
  void markComplete(llvm::ArrayRef<kernel::ReduceOp> reductions);
  /// Takes in the totals of another task's share of the depth.
  void addTotals(const Workspace &other) const;
  /// Performs the nest's stores. The reductions have covered all of the depth.
  void storeRows() const;

private:
  size_t lineAxis() const;
  mlir::Value resultOf(kernel::ReduceOp op, Int row, mlir::Type type) const;
  mlir::Value toWords(llvm::ArrayRef<mlir::Value> runs) const;

  KernelBuilder &b_;
  const ProductSchedule &schedule_;
  const OperandSchedule &own_;
  const Workspace &workspace_;
  Place batch_;
  Range rows_;
  llvm::SmallVector<kernel::ReduceOp> complete_;
};

} // namespace nf::cpu
