// The choices that turn a matrix product into loops. Choosing emits nothing.
//
// Operands are held in *words* as wide as a sum: one number, or two bf16 that are neighbours in
// depth. A *step* is one word of depth. A task cuts its share of the result into *regions*, a
// region into *blocks* of depth and of columns, and a block into *tiles* that fit the registers.
#pragma once

#include "../Schedule.h"

#include <set>

namespace nf::cpu {

/// Columns are divided at multiples of this, so that no two tasks share a word of a bit mask.
inline constexpr int64_t kColumnUnit = 32;

inline Size roundUp(const Size &value, int64_t unit) { return ceilDiv(value, unit) * unit; }

struct OperandSchedule {
  /// Its runs follow the axis along which the loads are dense.
  Nest nest;
  llvm::SmallVector<kernel::FeedOp, 2> feeds;
  /// The reductions that feeds or other reductions wait for, by the pass that finds them.
  llvm::SmallVector<llvm::SmallVector<kernel::ReduceOp>, 2> passes;
  /// The others, which are found while packing.
  llvm::SmallVector<kernel::ReduceOp> riders;

  bool runsAlongDepth() const { return nest.runAxis() >= nest.rowAxes().size(); }
};

enum class Method : uint8_t {
  Packed,     ///< Both operands are packed.
  Dots,       ///< Few rows meet a right operand that is read in place, along its depth.
  ScaledRows, ///< The same, along its columns.
};

/// What multiplies. The numbers are those of the override.
enum class Multiplier : uint8_t {
  FMA = 0,
  Pairs = 1, ///< `vdpbf16ps`
  AMX = 2,
  EmulatedAMX = 3,
};

/// How the result is shared out. There is one task for each thread.
struct Partition {
  Size threads = 1;
  /// The shares of each matrix of the batch.
  Size rowShares = 1, columnShares = 1;
  /// Whether tasks share the depth instead. A second kernel then adds their sums.
  bool splitsDepth = false;
};

struct ProductSchedule {
  kernel::Product product;
  OperandSchedule left, right;
  Nest epilogue;
  /// The program's operand from which alone the right one comes, if that is a constant.
  std::optional<int> constant;

  Method method = Method::Packed;
  Multiplier multiplier = Multiplier::FMA;
  mlir::Type word;
  int lanes = 0; ///< Words in a vector.
  int epilogueLanes = 0;

  /// The heights that a tile can have, greatest first.
  llvm::SmallVector<int64_t, 3> tileHeights;
  /// The accumulators in a row of a tile, for all right feeds together.
  int64_t tileVectors = 0;
  /// Steps in a turn of a tile's loop. Packing pads the depth to whole turns.
  int64_t turnSteps = 1;
  /// The rows of the left operand that are packed at a time.
  int64_t stripRows = 0;
  /// Upper bounds: a length is cut into the fewest pieces, of about equal size.
  int64_t blockSteps = 0, blockColumns = 0, regionRows = 0, regionColumns = 0;
  bool prefetches = true;
  Partition partition;

  int64_t feeds() const { return std::ssize(right.feeds); }
  int64_t depthPerStep() const { return multiplier == Multiplier::FMA ? 1 : 2; }
  bool usesMatrixUnit() const { return multiplier >= Multiplier::AMX; }
  int64_t tileRows() const { return tileHeights.front(); }
  int64_t tileColumns() const {
    return tileVectors / feeds() * (method == Method::Dots ? 1 : lanes);
  }
  int64_t columnUnit() const { return std::max(kColumnUnit, tileColumns()); }
  /// The length of the last depth axis, or 0 if there is no depth at all.
  Size innerDepth() const { return product.depth.back() * min(outerDepth(), 1); }
  Size outerDepth() const { return nf::product(product.depth.drop_back()); }
  /// Blocks along the last depth axis, and in all. With no depth there is one, which is empty.
  Size innerBlocks() const { return max(ceilDiv(innerDepth(), blockSteps * depthPerStep()), 1); }
  Size depthBlocks() const { return max(outerDepth(), 1) * innerBlocks(); }
  /// 1 if sums wait for a later block or kernel, or else 0.
  Size keepsSums() const { return partition.splitsDepth ? 1 : isAtLeast(depthBlocks(), 2); }

  std::string str() const;
};

/// `constants` are the operands of the program that never change.
ProductSchedule chooseProductSchedule(kernel::ProductOp op, const Processor &processor,
                                      SizeFacts &facts, const Overrides &overrides,
                                      const std::set<int> &constants = {});

} // namespace nf::cpu
