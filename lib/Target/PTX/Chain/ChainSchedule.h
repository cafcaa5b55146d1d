// The choices that turn a chain of products into a GPU kernel.
#pragma once

#include "../Product/ProductSchedule.h"

#include "normfuse/Dialect/Kernel/IR/Chain.h"

namespace nf::ptx {

/// Lines are counted in 32 bits, and a tile may reach beyond the last.
inline constexpr int64_t kMostChainLines = int64_t{1} << 30;

/// A matrix on its way through shared memory. A line is its vector for one row or column.
struct StagedMatrix {
  kernel::MatrixOp op;
  /// The elements that one copy moves.
  int lanes = 1;
  /// Of a tile. Those beyond the matrix's width are zero.
  int columns = 0;

  int width() const { return static_cast<int>(kernel::MatrixOp(op).getWidth()); }
  int elementBytes() const;
  /// A line takes whole rows of the banks.
  int lineBytes() const;
};

/// An unmasked load of the middle whose elements arrive with each step, in shared memory.
struct StagedLoad {
  mlir::Operation *op;
  /// Whether it has an element for each score, as a full mask does, and not one for each streamed
  /// line. The lines of such a tile go along `N`, and move in whole accesses.
  bool isTile;

  mlir::Type type() const { return op->getResult(0).getType(); }
};

/// The ops of the middle that some feeds need, by when they run.
struct MiddlePlan {
  /// Once, as they do not change along the stream.
  llvm::SmallVector<mlir::Operation *> steady;
  llvm::SmallVector<StagedLoad> staged;
  /// The other unmasked loads, which start before the step's scores.
  llvm::SmallVector<mlir::Operation *> early;
  /// What the weight needs, and then the rest.
  llvm::SmallVector<mlir::Operation *> beforeWeight, rest;
};

/// What some of a kernel's blocks do. Each *holds* a tile of the middle's rows and *streams* its
/// columns past them in steps; or for outputs that are summed down, the other way round.
struct Role {
  struct Score {
    size_t index;
    StagedMatrix held, streamed;
    /// Its place in `ring`, unless the role takes chunks.
    size_t tile = 0;
  };
  struct Output {
    size_t index;
    Packing epilogue;
    size_t tile = 0;
  };

  bool isDown = false;
  llvm::SmallVector<Score, 2> scores;
  llvm::SmallVector<Output, 3> outputs;
  /// The matrices that each step brings.
  llvm::SmallVector<StagedMatrix, 4> ring;
  MiddlePlan middle;

  /// How warps divide the held lines and a step, and how much of each a warp has.
  int heldWarps = 1, streamWarps = 1;
  int warpLines = 0, warpStep = 0;
  /// The steps that shared memory holds.
  int stages = 2;
  /// Whether the held matrices stay in registers.
  bool keepsHeld = false;
  /// Whether the scores' matrices are too wide to stay, so that each step reads both in chunks.
  bool takesChunks = false;
  /// The blocks that divide the width of the one output. Each computes the same scores.
  int cuts = 1;
  /// The held lines of a batch. Rows go by `M` and then by group, so a group shares its reads.
  Size lines;

  int heldLines() const { return heldWarps * warpLines; }
  int step() const { return streamWarps * warpStep; }
  int threads() const { return heldWarps * streamWarps * kWarpThreads; }
  Size tiles() const { return ceilDiv(lines, heldLines()); }
  int columnsOf(const Output &output) const { return ring[output.tile].columns; }
};

/// Where the parts of a role lie in shared memory, in bytes.
struct SharedLayout {
  SharedLayout(const Role &role, Unit unit, int sumBytes);

  /// For each score; the second only with chunks.
  llvm::SmallVector<int, 2> held, streamed;
  /// The first slot of each matrix of the ring, and of each staged load.
  llvm::SmallVector<int, 4> ring, staged;
  /// Through which the threads of a warp hand each other their feeds, with `fma`.
  int feeds = 0;
  /// After the last step, an output's sums lie at the start, and the statistics here.
  int statistics = 0;
  /// Two for each slot, with `wgmma`.
  int signals = 0;
  int bytes = 0;
};

struct ChainSchedule {
  Unit unit = Unit::FMA;
  int sumBytes = 4;
  /// Each has a range of the blocks. All have as many threads.
  llvm::SmallVector<Role, 2> roles;
  /// If set, there is one role with one output. This many blocks share a tile's steps, and a second
  /// kernel combines their sums.
  std::optional<Size> splits;
  Size batches;

  int threads() const { return roles.front().threads(); }
  SharedLayout layoutOf(const Role &role) const { return {role, unit, sumBytes}; }
  Size blocksOf(const Role &role) const {
    return batches * role.tiles() * role.cuts * splits.value_or(1);
  }
  std::string str() const;
};

struct ChainChoice {
  ChainSchedule schedule;
  /// For `wgmma`: one with `mma.sync`.
  std::optional<ChainSchedule> fallback;
};

ChainChoice chooseChainSchedule(const kernel::Chain &chain, SizeFacts &facts,
                                const TargetOptions &options, const Overrides &overrides);

/// The axes of the middle that follow the width in a tensor map: that of the matrix's lines, and
/// then the others along which it moves.
llvm::SmallVector<size_t> tensorMapAxesOf(kernel::MatrixOp matrix);

/// `canBeTile` is asked of each unmasked load that moves along both sides.
MiddlePlan planMiddle(const kernel::Chain &chain, const Role &role,
                      llvm::function_ref<bool(kernel::LoadOp)> canBeTile);
/// Whether a load or an index of the middle changes from one held line to the next.
bool movesAlongHeld(mlir::Operation *op, const kernel::Chain &chain, bool isDown);

/// What a weight is taken of, as a value of the middle times a positive constant.
struct Exponent {
  explicit Exponent(kernel::WeightOp weight);

  mlir::Value value;
  double scale = 1;
};

} // namespace nf::ptx
