// How a warp multiplies in a chain: held lines by a step's, and then the feeds by a step's matrix.
#pragma once

#include "../Product/SharedTile.h"
#include "ChainSchedule.h"

namespace nf::ptx {

/// A thread's numbers, for each of its held lines.
using Grid = llvm::SmallVector<Values, 2>;

Values flatten(llvm::ArrayRef<Grid> grids);
/// Replaces the numbers of `grids` by as many, in the order of flatten().
void refill(llvm::MutableArrayRef<Grid> grids, llvm::ArrayRef<mlir::Value> values);

class Cores {
public:
  virtual ~Cores() = default;

  /// For an output of this many columns.
  Grid zeroSums(int columns) const { return zeros(columns / sharers); }
  Grid zeroScores() const { return zeros(streamed.size()); }

  /// What Role::keepsHeld keeps of a tile.
  virtual Values keep(const OperandTile &, int) const { return {}; }
  /// Adds the products of lines over `width` columns. Without chunks, `scores` start as zeros.
  virtual void score(const OperandTile &heldTile, llvm::ArrayRef<mlir::Value> kept,
                     const OperandTile &step, int width, Grid &scores) const = 0;
  /// Adds the feeds, which it rounds to the matrix's type, times the lines of the step.
  virtual void accumulate(const Grid &feeds, const OperandTile &step, Grid &sums) const = 0;
  /// Must come between those two and any use of their results.
  virtual void await(llvm::MutableArrayRef<Grid>) const {}
  virtual void deposit(const Grid &sums, const SumTile &tile) const = 0;

  /// This thread's held lines, and its lines of a step. It has the score of each pair.
  llvm::SmallVector<Coordinate> held, streamed;
  /// The neighbouring threads that have the same held lines.
  int sharers;
  /// Which of the warps that divide a step this is.
  Int layer;

protected:
  Cores(KernelBuilder &b, const Role &role, mlir::Type element, int sharers);
  Grid zeros(size_t count) const;

  KernelBuilder &b_;
  const Role &role_;
  mlir::Type element_;
  Int lane_, firstHeld_, firstStreamed_;
};

/// `feeds` is SharedLayout's.
std::unique_ptr<Cores> createFmaCores(KernelBuilder &b, const Role &role, mlir::Type element,
                                      mlir::Value feeds);
std::unique_ptr<Cores> createTensorCores(KernelBuilder &b, const Role &role, mlir::Type element,
                                         Unit unit);

} // namespace nf::ptx
