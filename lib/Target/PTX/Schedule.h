// The choices that turn a nest into a GPU kernel. Choosing emits nothing; emitting decides nothing.
#pragma once

#include "Packing.h"

#include "normfuse/Support/Status.h"
#include "normfuse/Target/Common/TargetOptions.h"

#include "llvm/ADT/MapVector.h"

namespace nf::ptx {

inline constexpr int kWarpThreads = 32;
/// A line of the cache, and a row of the banks of shared memory.
inline constexpr int kLineBytes = 128;
/// The pattern in which a tile is swizzled repeats after this much shared memory.
inline constexpr int kSwizzleBytes = 8 * kLineBytes;
inline constexpr int kMapThreads = 256;
/// The most columns of rows that lie side by side in memory and are held on chip.
inline constexpr int64_t kWidestBand = 1024;

/// The most shared memory that a block can use on any card that `facts` allow.
int64_t sharedBytesPerBlock(Target target, SizeFacts &facts);

/// TargetOptions::schedule, checked. docs/gpu.md and docs/gpu-products.md explain each entry.
struct Overrides {
  std::optional<int> steps, blockThreads, cluster, stages, blocks, shared, stream, persistent,
      weights, tile, splits, wgmma, multicast, alternate;
  static Result<Overrides> parse(const SymbolValues &values);
};

/// Where a thread keeps its packs of an operand between uses.
enum class Home : uint8_t { Global, Registers, Shared };

/// A team of threads takes a row: a part of a warp, a warp, a block or several blocks.
///
/// Each warp of a team has `steps * stride` consecutive packs, and its thread `t` the packs `t`,
/// `t + stride` and so on. The whole team covers one tile, which is the row unless it `streams`.
/// No choice here changes the bits of a reduction along the row: see Reducer.
struct RowSchedule {
  Packing packing;
  /// A power of two if the team spans warps.
  int steps = 1;
  /// The team's threads in one warp: a power of two.
  int stride = kWarpThreads;
  /// Whether the team is whole blocks. If not, it is `stride` threads, and a block has several.
  bool spansWarps = false;
  /// With lanes across rows, the teams that span the same warps, in neighbouring threads.
  int interleaved = 1;
  /// The teams of a block that take the same row, to share its totals.
  int slices = 1;
  /// In a block.
  Size threads;
  int maxThreads = 0;
  /// The blocks that share a row. They form a cluster if they have reductions to share.
  Size blocksPerRow = 1;
  int cluster = 1;
  /// Whether each phase loops over the tiles of a row, reading it again.
  bool streams = false;
  /// Whether a column's number fits 32 bits.
  bool hasShortRows = true;
  /// The columns from one segment to the next, as the team counts them. A segment is padded to
  /// `segmentThreads` of one step, or if that is 0, to whole warps, or if it streams, whole tiles.
  std::optional<Size> paddedSegment;
  int segmentThreads = 0;
  Size tilesPerSegment = 1;

  /// The row axes within a batch; with lanes across rows, the last one in packs.
  llvm::SmallVector<Size> rowExtents;
  /// Whether each team loops over many rows.
  bool persistent = false;
  /// The rows that a team has in shared memory: the one it works on, and those on their way.
  int stages = 1;
  /// The loads that vary by column. Those that are read from global memory where they are used
  /// are left out, unless several phases use them.
  llvm::MapVector<mlir::Operation *, Home> homes;
  /// The unmasked loads of one value for each row that arrive with the row, in shared memory.
  llvm::SmallVector<mlir::Operation *> copiedScalars;
  /// Registers, or the partial results' own place in global memory.
  Home accumulators = Home::Registers;
  /// As many as must fit, which bounds a thread's registers. Without it, the assembler
  /// chooses.
  std::optional<int> blocksPerMultiprocessor;

  /// A crew is the blocks that work on the same rows: one block of teams, or the blocks of a team.
  /// Each batch has this many.
  Size crews;
  Size workers;

  int teamsPerBlock() const { return spansWarps ? interleaved : maxThreads / stride / slices; }
  /// A crew takes one row for each of its teams in a turn.
  Size turns() const { return ceilDiv(product(rowExtents), teamsPerBlock()); }
  int maxTeamWarps() const { return spansWarps ? maxThreads / kWarpThreads * cluster : 1; }
  /// Whether the teams of a block add up their accumulators and count as one worker.
  bool foldsTeams() const { return teamsPerBlock() > 1 && accumulators == Home::Registers; }
  std::string str() const;
};

/// Whether a load reads the same elements in every row of a batch.
bool isSameInBatch(mlir::Operation *load);

RowSchedule chooseRowSchedule(const kernel::NestAnalysis &analysis, SizeFacts &facts, Target target,
                              const Overrides &overrides = {});

/// Threads take the packs of a nest with no reductions in one flat order.
struct MapSchedule {
  Packing packing;
  int steps = 1;
  /// The threads that share each kernel.total. They lie `kMapThreads / slices` apart.
  int slices = 1;
  /// What is counted through: the nest's axes, with the innermost in packs.
  llvm::SmallVector<Size> extents;
  /// Whether a row or segment with no columns counts as having one, to write its own results.
  bool padsEmptyRows = false;
  /// If set, a thread's steps lie along this axis, and share all that does not change along it. The
  /// axis has `stepExtent` places, of which `extents` has the first step's.
  std::optional<size_t> stepAxis;
  Size stepExtent;
  Size blocks;

  int packsPerStep() const { return kMapThreads / slices; }
  int64_t packsPerBlock() const { return int64_t{packsPerStep()} * (stepAxis ? 1 : steps); }
  std::string str() const;
};

MapSchedule chooseMapSchedule(const kernel::NestAnalysis &analysis, SizeFacts &facts);

} // namespace nf::ptx
