// Runs a product's epilogue over a rectangle of sums, in packs along its rows.
#pragma once

#include "../Scope.h"
#include "Shares.h"

namespace nf::ptx {

class Epilogue {
public:
  /// With `shares`, the sums go there, and the nest does not run.
  Epilogue(KernelBuilder &b, const kernel::Product &product, const Packing &packing,
           const Shares *shares)
      : b_(b), analysis_(product.epilogue), packing_(packing), shares_(shares) {}

  /// A part of a tile that a gang takes, `width` columns wide whether they exist or not.
  struct Patch {
    Span rows, columns;
    int height, width;
    /// How many packs a thread loads for before it computes the first.
    int packsInFlight;
  };
  /// Gives each right feed's pack of sums, at a row and column of the patch.
  using ReadSums = llvm::function_ref<Values(Coordinate row, Coordinate column, const Pack &)>;

  void run(const Gang &gang, const Tile &tile, const Patch &patch, ReadSums readSums) const;

private:
  void finishPack(Scope &scope, const Pack &place, llvm::ArrayRef<mlir::Value> sums) const;

  KernelBuilder &b_;
  kernel::NestAnalysis analysis_;
  const Packing &packing_;
  const Shares *shares_;
};

} // namespace nf::ptx
