// The choices that turn a matrix product into a GPU kernel.
#pragma once

#include "../Schedule.h"

namespace nf::ptx {

inline constexpr int kWarpgroupThreads = 4 * kWarpThreads;
/// The rows of the left operand that one `wgmma` takes.
inline constexpr int kWarpgroupRows = 64;
/// The rows and the bytes of depth that one `mma.sync` takes of the left operand.
inline constexpr int kFragmentRows = 16, kFragmentBytes = 32;
/// Of the sums that a warp of a `wgmma` kernel hands to the epilogue at a time, over all feeds.
inline constexpr int kPatchColumns = 64;
/// Of an `mbarrier`.
inline constexpr int kSignalBytes = 8;
inline constexpr size_t kMostMappedAxes = 5;
/// A coordinate in a tensor map has 32 bits, and may lie some tiles beyond the end.
inline constexpr int64_t kLongestMappedAxis = INT32_MAX - 1024;
/// Not the card's own number, so that one program serves every card.
inline constexpr int64_t kUsualMultiprocessors = 128;

/// What multiplies.
enum class Unit : uint8_t { FMA, MMA, WGMMA };

/// How an operand's tiles reach shared memory.
enum class Route : uint8_t {
  Registers, ///< Threads load, run the operand's nest, and store.
  Copy,      ///< By `cp.async`.
  TensorMap, ///< By `cp.async.bulk.tensor`.
};

struct OperandSchedule {
  /// Its axis is also the one along which elements are neighbours in shared memory.
  Packing packing;
  Route route = Route::Registers;
  /// Of a tile, for each feed.
  int rows = 0;
  int feeds = 1;
  /// The bytes of the widest result of a reduction; 0 if there is none.
  int totalBytes = 0;
  /// The tiles along the rows.
  Size tiles;

  /// Whether the warps that multiply also take its reductions, from the slots that TMA fills.
  bool isReducedInSlots() const { return route == Route::TensorMap && totalBytes > 0; }
};

/// A block takes a tile of the result, and goes along the depth in steps.
struct ProductSchedule {
  Unit unit = Unit::FMA;
  int feedBytes = 4;
  OperandSchedule lhs, rhs;
  Packing epilogue;
  /// The elements in a step.
  int depth = 0;
  /// How the warps that multiply divide a tile and a step.
  int rowWarps = 1, columnWarps = 1, depthWarps = 1;
  /// The steps that shared memory holds of an operand that needs no registers on its way.
  int stages = 2;
  /// Whether a producer warpgroup loads each step before it has put the last in shared memory.
  bool fetchesEarly = false;
  /// Whether the consumer warpgroups take whole tiles in turn, so that one multiplies while the
  /// other runs its epilogue. If not, each has half the rows of every tile.
  bool alternates = false;
  int blocksPerMultiprocessor = 1;
  /// The blocks that take tiles one above the other, and share the reading of the right operand.
  int cluster = 1;

  /// The steps along each depth axis.
  llvm::SmallVector<Size> steps;
  /// If set, this many blocks share a tile's steps, and a second kernel adds their sums.
  std::optional<Size> splits;
  Size batches;

  int sumBytes() const { return std::max(feedBytes, 4); }
  int multiplyingWarps() const { return rowWarps * columnWarps * depthWarps; }
  /// Those that move operands: all, or with `wgmma` a warpgroup of their own.
  int stagingThreads() const;
  int threads() const;
  bool stagesInRegisters() const;
  int slotsOf(const OperandSchedule &operand) const;
  int slotBytesOf(const OperandSchedule &operand) const;
  /// The shared memory of all the slots, of sums on their way to the epilogue, and of the table
  /// through which threads combine an operand's reductions.
  int pipelineBytes() const;
  int sumsBytes() const;
  int tableBytesOf(const OperandSchedule &operand) const;
  int sharedBytes() const;
  /// Counted once for each share of the depth.
  Size tiles() const { return batches * lhs.tiles * rhs.tiles * splits.value_or(1); }
  std::string str() const;
};

struct ProductChoice {
  ProductSchedule schedule;
  /// For `wgmma`: one with `mma.sync` that divides the depth among blocks in the same way.
  std::optional<ProductSchedule> fallback;
  /// The sizes that must be at most kLongestMappedAxis, where no example could decide that.
  std::vector<Size> assumedShort;
};

ProductChoice chooseProductSchedule(const kernel::Product &product, SizeFacts &facts,
                                    const TargetOptions &options, const Overrides &overrides);

/// The values that an operand's nest feeds.
llvm::SmallVector<mlir::Value, 2> feedsOf(kernel::NestOp nest);
/// The loads of an operand's nest that can be started a step before they are needed.
llvm::SmallVector<mlir::Operation *> earlyLoadsOf(const kernel::NestAnalysis &analysis,
                                                  const kernel::Phase &phase);
/// The axes of a load from the fastest on, without those along which it stays in place.
llvm::SmallVector<size_t> tensorMapAxesOf(mlir::Operation *load, const Packing &packing);
/// The size of an axis of a nest, counted rows first.
Size extentOf(kernel::NestOp nest, size_t axis);

} // namespace nf::ptx
