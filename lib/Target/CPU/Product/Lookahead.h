// A queue of cache lines that the multiplying loops fetch, a few in each turn.
//
// Packing and the epilogue would wait for memory with the multipliers idle. Prefetching there helps
// little, since a core can have only a few misses under way.
#pragma once

#include "../Memory.h"
#include "Workspace.h"

namespace nf::cpu {

class Lookahead {
public:
  explicit Lookahead(KernelBuilder &b);

  /// Replaces the queue by what `fill` adds, as far as that fits.
  void refill(llvm::function_ref<void()> fill) const;
  void add(const Matrix &matrix, Int rows, Int columns) const;
  /// `lines` runs of `length` elements from `place` on, of the tensors that `forEachDenseTensor`
  /// gives.
  void add(const Nest &nest, const Place &place, size_t lineAxis, Int lines, Int length) const;
  void addBytes(mlir::Value first, Int pitch, Int lines, Int length) const;
  void fetchSome() const;

private:
  Int read(mlir::Value counter) const;

  KernelBuilder &b_;
  /// On the stack: the addresses, how many there are, and how many have been fetched.
  mlir::Value queue_, count_, done_;
};

/// Visits the loads and stores that are dense along the nest's runs and move with `lineAxis`.
void forEachDenseTensor(
    KernelBuilder &b, const Nest &nest, const Place &place, size_t lineAxis,
    llvm::function_ref<void(mlir::Value pointer, int64_t elementBytes, const Size &pitch)> body);

} // namespace nf::cpu
