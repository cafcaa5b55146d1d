// A thread's place in a nest, and the moving of its packs to and from memory.
#pragma once

#include "KernelBuilder.h"

namespace nf::ptx {

/// An element of a nest, or with an index on the row axes alone, a row.
struct Place {
  llvm::SmallVector<Int, 4> index;
  /// Counted in row-major order over the column axes.
  Int column;
  /// Added to the column and the innermost index. It is kept apart to end in an instruction's
  /// offset.
  int64_t shift = 0;
  /// Added in the same way to the index on the last row axis.
  int64_t rowShift = 0;
  /// Whether the place exists.
  mlir::Value mask;
};

/// The consecutive elements, from a place on, that a thread has in one vector.
struct Pack : Place {
  int lanes = 1;
  /// In a nest with segments: which one, and whether it exists and this is its first pack.
  Int segment;
  mlir::Value startsSegment;

  /// The same pack, existing only if `condition` also holds.
  Pack where(KernelBuilder &b, mlir::Value condition) const;
};

/// A vector, or for one lane a scalar.
mlir::Type lanesOf(mlir::Type element, int lanes);
/// The index on each axis, slowest first, of element number `flat`.
llvm::SmallVector<Int, 4> unflatten(Int flat, llvm::ArrayRef<Size> extents);
/// The position of a load, store, total or index, the place's shifts aside.
Int positionOf(KernelBuilder &b, mlir::Operation *op, const Place &place);
/// The stride of such an op along the last row axis.
Size rowStrideOf(mlir::Operation *op);

/// Packs in shared memory, for each of `threads` owners. The owners' slots lie side by side, so
/// with no bank conflict.
class Stash {
public:
  Stash() = default;
  Stash(KernelBuilder &b, mlir::Type element, int lanes, int packs, int threads, Int owner);

  int packs() const { return packs_; }
  /// The same memory, from pack `first` on.
  Stash from(Int first) const;
  /// The packs of the thread whose number is higher by `distance`.
  Stash ofThread(Int distance) const;

  mlir::Value load(int pack, KernelBuilder::Read read = KernelBuilder::Read::Again) const;
  void store(int pack, mlir::Value value) const;
  /// A pack is split into slots of at most one access.
  int slotLanes() const { return std::min(lanes_, kAccessBytes / bytesOf(element_)); }
  mlir::Value slot(int pack, int lane) const;

private:
  KernelBuilder *b_ = nullptr;
  mlir::Type element_;
  int lanes_ = 0, packs_ = 0, threads_ = 0;
  mlir::Value pointer_;
};

/// The global memory of a load, store, total, accumulation or partial.
class Access {
public:
  /// An accumulation or a partial needs the position of its `first` result.
  Access(KernelBuilder &b, mlir::Operation *op, const Packing &packing, Int first = {});

  /// The same memory, read so that the assembler does not keep the value for a later read.
  Access forgetful() const;

  /// The same memory, `pick` pitches further on. A vector has a pick for each lane.
  Access picking(mlir::Value pick) const;

  mlir::Value pointer(const Place &place, int lane = 0) const;
  mlir::Value loadOne(const Place &place, int lane = 0) const;
  void storeOne(const Place &place, mlir::Value value) const;

  /// A pack that does not exist reads as zero, and so do lanes where `mask` is false.
  mlir::Value load(const Pack &pack, mlir::Value mask = {}) const;
  void store(const Pack &pack, mlir::Value value) const;
  /// The two halves of load(), between which other work can hide its latency.
  Values request(const Pack &pack, mlir::Value mask = {}) const;
  mlir::Value receive(const Pack &pack, mlir::ValueRange requested) const;
  /// Stores to a buffer of bits. Neighbouring threads must have neighbouring packs, from a multiple
  /// of 32 columns on, and the whole warp must come.
  void storeBits(const Pack &pack, mlir::Value value) const;
  /// Fills a pack of `stash`. It is complete once the group of copies has been awaited.
  void copyTo(const Stash &stash, int index, const Pack &pack) const;

private:
  /// In a buffer of bits: a position, and whole bytes beyond it that are known while compiling.
  std::pair<Int, int64_t> bitPosition(const Place &place, int lane) const;

  KernelBuilder &b_;
  mlir::Operation *op_;
  const Packing &packing_;
  mlir::Type element_;
  int lanes_;
  Int first_;
  mlir::Value pick_;
  KernelBuilder::Read read_;
};

} // namespace nf::ptx
