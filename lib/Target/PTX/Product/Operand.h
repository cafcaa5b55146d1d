// Runs an operand's nest for one tile: sweeps its statistics, and stages its steps.
#pragma once

#include "../Scope.h"
#include "SharedTile.h"
#include "Shares.h"

namespace nf::ptx {

class Operand {
public:
  /// `table` lends shared memory for the reductions to meet in.
  Operand(KernelBuilder &b, const kernel::Product &product, const ProductSchedule &schedule,
          Side side, const Tile &tile, const Gang &gang, mlir::Value table = {});

  /// Takes the reductions that the feeds wait for. All the gang must come, here and to finish().
  void sweepStatistics();

  /// For Route::Copy: starts a step's copies.
  void copy(const Step &step, const OperandTile &slot) const;

  /// For Route::Registers: starts a step's loads. Later, put() computes the feeds from what they
  /// gave, and adds to `partials`: this thread's part of the reductions that are only stored.
  Values fetch(const Step &step) const;
  void put(const Step &step, llvm::ArrayRef<mlir::Value> fetched, const OperandTile &slot,
           llvm::MutableArrayRef<mlir::Value> partials) const;
  /// For Route::TensorMap: adds to them a step that has arrived in `slot`.
  void addFrom(const OperandTile &slot, const Step &step,
               llvm::MutableArrayRef<mlir::Value> partials) const;
  Values emptyPartials() const { return identitiesOf(analysis_.phases().back()); }

  /// Ends those reductions, and makes the nest's stores if they fall to this tile. Where the depth
  /// is split, it leaves the reductions' results in `shares` instead.
  void finish(llvm::ArrayRef<mlir::Value> partials, const Shares *shares);

private:
  /// A pack of this thread.
  struct Visit {
    Coordinate row, depth;
    /// The index of its rows in `rows_`.
    size_t group;
  };
  /// Rows that this thread has packs of, and what is known of them.
  struct Rows {
    Coordinate first;
    Pack place;
    Scope scope;
  };
  using Take = llvm::function_ref<void(const Visit &, const Scope &)>;

  Pack placeOf(const Visit &visit, const Step &step) const;
  /// Calls `load` for each load of `phase` and pack, but once for packs that read the same.
  void
  forEachLoad(const kernel::Phase &phase, const Step &step,
              llvm::function_ref<void(mlir::Operation *, const Visit &, const Pack &)> load) const;
  Values fetch(const kernel::Phase &phase, const Step &step) const;
  void compute(const kernel::Phase &phase, const Step &step, llvm::ArrayRef<mlir::Value> fetched,
               Take take) const;
  Values addTerms(const kernel::Phase &phase, const Step &step, llvm::ArrayRef<mlir::Value> fetched,
                  Values partials) const;
  /// Whether this is the first tile that has these rows.
  mlir::Value storesRows() const;
  Values identitiesOf(const kernel::Phase &phase) const;
  void sweep(const kernel::Phase &phase);
  /// Leaves the threads' partial results of a reduction in the table.
  void publish(kernel::ReduceOp reduce, llvm::ArrayRef<mlir::Value> partials) const;
  mlir::Value totalOf(kernel::ReduceOp reduce, Coordinate row, int lanes) const;

  KernelBuilder &b_;
  const ProductSchedule &schedule_;
  const OperandSchedule &own_;
  const Packing &packing_;
  Side side_;
  kernel::NestAnalysis analysis_;
  const Tile &tile_;
  const Gang &gang_;
  Walk walk_;
  llvm::SmallVector<Visit> visits_;
  std::vector<Rows> rows_;
  mlir::Value table_;
  /// The results of reductions for the row whose stores fall to this thread.
  Values totals_;
};

/// The row of `side` that has this thread's number in `tile`. It exists only in the first tile that
/// has it.
Pack storedRowOf(KernelBuilder &b, const Tile &tile, Side side, Int thread);
/// The reductions of a nest, in the order of their phases.
llvm::SmallVector<kernel::ReduceOp> reductionsOf(const kernel::NestAnalysis &analysis);
/// Makes the stores of an operand's nest for one row, given the results of those reductions.
void storeRow(KernelBuilder &b, const kernel::NestAnalysis &analysis, const Pack &row,
              llvm::ArrayRef<mlir::Value> totals);

} // namespace nf::ptx
