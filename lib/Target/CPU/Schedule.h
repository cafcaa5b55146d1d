// The choices that turn a nest into loops. Choosing emits nothing, and emitting chooses nothing.
#pragma once

#include "Overrides.h"
#include "Processor.h"
#include "Work.h"

#include "normfuse/Support/SizeFacts.h"

namespace nf::cpu {

inline constexpr int64_t kCacheLineBytes = 64;
/// A reduction is folded after this many columns, and sums of blocks are added in f64.
inline constexpr int64_t kBlockColumns = 2048;
/// An accumulation starts afresh after this many rows.
inline constexpr int64_t kBlockRows = 256;
/// Tasks divide columns at multiples of this: whole steps of any sweep, and whole cache lines.
inline constexpr int64_t kColumnsPerUnit = 128;
/// The kernel dialect's limit.
inline constexpr int64_t kMaxSegments = 512;
inline constexpr int kPrefetchParts = 8;

inline Size clamp(const Size &value, const Size &least, const Size &most) {
  return max(least, min(value, most));
}

/// 1 or 0. `least` is positive.
inline Size isAtLeast(const Size &value, const Size &least) {
  return min(1, floorDiv(value, least));
}

struct SweepSchedule {
  SweepWork work;
  /// Column `c` joins running result `c % slots`. This alone shapes a reduction's tree, so it
  /// depends on no stride or processor, and on a size only where no two columns would meet anyway.
  int slots = 0;
  /// Columns in a pack, which is one vector register or a few.
  int lanes = 0;
  /// The same in the last part of a run, where its length is only known at the call.
  int tailLanes = 0;
  /// Packs in one turn of the loop.
  int unroll = 1;
  /// If not empty, the places from 0 to a run's end between which no window opens or closes. All
  /// but the last are whole turns of the loop.
  llvm::SmallVector<int64_t> cuts;

  llvm::SmallVector<kernel::LoadOp> prefetched;
  /// The parts of a later row that this sweep prefetches, out of kPrefetchParts.
  int firstPart = 0, parts = kPrefetchParts;
};

struct Prefetch {
  /// The axis of the nest along which to look ahead: the last of the rows, or a column axis.
  size_t axis = 0;
  /// It is 0 at run time for inputs that are probably in the cache.
  Size distance;
};

struct Schedule {
  SweepSchedule prelude;
  llvm::SmallVector<SweepSchedule, 3> sweeps; ///< By phase.
  /// Rows that finish a phase before any starts the next, so that none waits for its statistics.
  Size band = 1;

  /// Loads and stores in whose tensors rows are neighbours. They go through the stack a band at a
  /// time, which is then a constant power of two. The loads are among the kept values.
  llvm::SmallVector<mlir::Operation *> transposed;
  /// How many rows and how many columns ahead they are prefetched.
  Size transposedRowsAhead, transposedColumnsAhead;
  KeptValues kept;
  Size keptPitch;           ///< Elements from one row of a kept or transposed band to the next.
  int64_t keptElements = 0; ///< The room for each such band.

  /// Otherwise each accumulation down the columns has `partialElements` on the stack.
  bool accumulatesInPlace = false;
  int64_t partialElements = 0;

  Prefetch prefetch;
  /// Stores that go past the cache if they are aligned and `streams` is 1 rather than 0.
  llvm::SmallVector<kernel::StoreOp> streamed;
  /// The same among the transposed ones.
  llvm::SmallVector<mlir::Operation *> streamedBands;
  Size streams;

  /// Instructions times elements: a measure of the time that the nest takes.
  Size work;

  const SweepSchedule &sweepOf(int phase) const {
    return phase == kPrelude ? prelude : sweeps[phase];
  }
  std::string str() const;
};

Schedule chooseSchedule(const Nest &nest, const Processor &processor, SizeFacts &facts,
                        const Overrides &overrides);

} // namespace nf::cpu
