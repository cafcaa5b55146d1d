// Chooses a chain's instructions, the roles of its blocks, and their tiles.
#include "ChainSchedule.h"

using namespace mlir;

namespace nf::ptx {
namespace {

/// Of a line: the most that a block sums of one output, and the size of a chunk.
constexpr int kCutBytes = 512, kChunkBytes = 256;
/// For each score, of the loads that pass through shared memory as tiles.
constexpr int kMostTiledBytes = 5;
/// The fewest columns that are worth a block of their own, and the most blocks that share a row.
constexpr int64_t kLeastShare = 256, kMostShares = 64;

/// How a block's warps divide its work; see Role.
struct WarpShape {
  int heldWarps, streamWarps, warpLines;
  /// The longest and the shortest that are worth trying.
  int warpStep, leastStep;
};

class ChainChooser {
public:
  ChainChooser(const kernel::Chain &chain, SizeFacts &facts, const TargetOptions &options,
               const Overrides &overrides)
      : chain_(chain), facts_(facts), options_(options), overrides_(overrides),
        feedBytes_(bytesOf(chain.feedType())), sumBytes_(std::max(feedBytes_, 4)),
        rows_(chain.groupCount() * chain.m) {}

  ChainChoice choose() {
    bool hasTensorCores =
        feedBytes_ == 2 || (feedBytes_ == 4 && options_.precision == Precision::TF32);
    // Chunks and short steps fit any chain.
    ChainSchedule warps = *scheduleFor(hasTensorCores ? Unit::MMA : Unit::FMA);
    warps.splits = splitsOf(warps);
    if (!warps.splits && wantsWarpgroups())
      if (std::optional<ChainSchedule> warpgroups = scheduleFor(Unit::WGMMA))
        return {*warpgroups, warps};
    return {warps};
  }

private:
  std::optional<ChainSchedule> scheduleFor(Unit unit) {
    unit_ = unit;
    ChainSchedule schedule{.unit = unit, .sumBytes = sumBytes_, .batches = chain_.batchCount()};
    // Blocks that hold columns usually have two outputs, so they take longest and start first.
    for (bool isDown : {true, false})
      for (auto [index, output] : llvm::enumerate(chain_.outputs))
        if (output.isSummedDown() == isDown)
          assign(index, schedule);
    for (Role &role : schedule.roles) {
      int tileBytes = 0;
      role.middle = planMiddle(chain_, role, [&](kernel::LoadOp load) {
        tileBytes += bytesOf(load.getType());
        return tileBytes <= kMostTiledBytes && suitsTiles(load);
      });
      if (!fit(role))
        return std::nullopt;
    }
    return schedule;
  }

  /// Outputs share a role, and so its scores, while a thread has the registers for their sums.
  void assign(size_t index, ChainSchedule &schedule) {
    constexpr int kMostSumBytes = 1024;
    const kernel::Chain::Output &output = chain_.outputs[index];
    auto columnsOf = [&](size_t of) { return paddedWidthOf(chain_.outputs[of].matrix); };
    auto hasRoom = [&](const Role &role) {
      int columns = columnsOf(index);
      for (const Role::Output &other : role.outputs)
        columns += columnsOf(other.index);
      return role.isDown == output.isSummedDown() && role.cuts == 1 &&
             columns * sumBytes_ <= kMostSumBytes;
    };
    int cuts = llvm::divideCeilSigned(columnsOf(index) * feedBytes_, kCutBytes);
    if (schedule.roles.empty() || cuts > 1 || !hasRoom(schedule.roles.back()))
      schedule.roles.push_back({.isDown = output.isSummedDown(),
                                .cuts = cuts,
                                .lines = output.isSummedDown() ? chain_.n : rows_});
    schedule.roles.back().outputs.push_back(
        {index, choosePacking(kernel::NestAnalysis(output.epilogue), facts_)});
  }

  int padded(int columns) const {
    return static_cast<int>(
        llvm::alignTo(columns, unit_ == Unit::MMA ? kFragmentRows : kLineBytes / feedBytes_));
  }
  int paddedWidthOf(kernel::MatrixOp matrix) const {
    return padded(static_cast<int>(matrix.getWidth()));
  }

  /// Whether every position with this offset and these strides is aligned to `lanes` elements.
  bool areAligned(Value buffer, const Size &offset, ArrayRef<Size> strides, int lanes) {
    int64_t bytes = bytesOf(kernel::elementTypeOf(buffer));
    SmallVector<Size> starts{kernel::addressOf(buffer) + offset * bytes};
    for (const Size &stride : strides)
      starts.push_back(stride * bytes);
    return facts_.areMultiples(starts, lanes * bytes);
  }

  int lanesOf(kernel::MatrixOp matrix) {
    int lanes = std::gcd(static_cast<int>(matrix.getWidth()), kAccessBytes / feedBytes_);
    bool isPacked = lanes > 1 && matrix.getStep() == 1 &&
                    areAligned(matrix.getBuffer(), matrix.getOffset(), matrix.getStrides(), lanes);
    return isPacked ? lanes : 1;
  }

  /// Read one by one, a mask's elements would take longer than the tensor cores do. With few rows
  /// they are few, and a growing `N` should not be asked for its alignment.
  bool suitsTiles(kernel::LoadOp load) {
    if (unit_ == Unit::FMA || isOfBits(load) || load.getStrides().back() != 1 ||
        facts_.isAtMost(rows_, kFragmentRows))
      return false;
    SmallVector<Size> strides(load.getStrides());
    strides.back() = chain_.n;
    return areAligned(load.getBuffer(), load.getOffset(), strides,
                      kAccessBytes / bytesOf(load.getType()));
  }

  /// Lists the scores that the role's feeds need, and what it streams for them and its outputs.
  void stageMatrices(Role &role) {
    role.scores.clear();
    role.ring.clear();
    auto tileOf = [&](const StagedMatrix &matrix) -> size_t {
      for (auto [tile, known] : llvm::enumerate(role.ring))
        if (role.cuts == 1 && kernel::isSameMatrix(known.op, matrix.op))
          return tile;
      role.ring.push_back(matrix);
      return role.ring.size() - 1;
    };
    for (auto [index, score] : llvm::enumerate(chain_.scores)) {
      auto takesIt = [index](Operation *op) {
        auto sum = dyn_cast<kernel::SumOp>(op);
        return sum && sum.getIndex() == index;
      };
      if (llvm::none_of(role.middle.beforeWeight, takesIt) &&
          llvm::none_of(role.middle.rest, takesIt))
        continue;
      auto [held, streamed] = score;
      if (role.isDown)
        std::swap(held, streamed);
      int columns = role.takesChunks ? kChunkBytes / feedBytes_ : paddedWidthOf(held);
      Role::Score &own = role.scores.emplace_back(Role::Score{
          index, {held, lanesOf(held), columns}, {streamed, lanesOf(streamed), columns}});
      if (!role.takesChunks)
        own.tile = tileOf(own.streamed);
    }
    for (Role::Output &output : role.outputs) {
      kernel::MatrixOp matrix = chain_.outputs[output.index].matrix;
      int columns = padded(llvm::divideCeilSigned(paddedWidthOf(matrix), role.cuts));
      output.tile = tileOf({matrix, lanesOf(matrix), columns});
    }
  }

  /// Whether tiles of 128 rows would leave much of a card idle. With no example, sizes are large.
  bool isSmall() {
    return facts_.isAtMost(rows_, 64) || facts_.isAtMost(chain_.batchCount() * ceilDiv(rows_, 128),
                                                         kUsualMultiprocessors * 3 / 4);
  }

  /// The most lines that a block should hold.
  int tileFor(const Role &role) {
    if (overrides_.tile)
      return *overrides_.tile;
    if (!role.isDown && facts_.isAtMost(rows_, 16))
      return unit_ == Unit::FMA && facts_.isAtMost(rows_, 4) ? 4 : 16;
    return unit_ == Unit::FMA || isSmall() ? 64 : 128;
  }

  /// The best first. More lines for each warp read less of shared memory.
  SmallVector<WarpShape> shapesFor(const Role &role) {
    // A long middle, as with dropout, takes more time than the products. Large tiles would then
    // only cost registers.
    constexpr size_t kLongMiddle = 20;
    bool isLong = role.middle.beforeWeight.size() + role.middle.rest.size() > kLongMiddle;
    if (unit_ == Unit::WGMMA)
      return {{8, 1, kFragmentRows, isLong ? 64 : 128, 32}};
    SmallVector<WarpShape> shapes;
    int tile = tileFor(role);
    // Few lines are bound by reading the stream, so the warps divide that.
    if (unit_ == Unit::MMA) {
      if (tile <= 16)
        shapes.push_back({1, 4, kFragmentRows, 16, 16});
      if (tile >= 128 && !isLong)
        shapes.push_back({4, 1, 2 * kFragmentRows, 64, 32});
      shapes.push_back({4, 1, kFragmentRows, 64, 16});
      return shapes;
    }
    int most = 4 * kAccessBytes / feedBytes_;
    if (tile <= 16)
      shapes.push_back({1, 4, std::min(tile, most), 16, 8});
    for (int lines = tile == 32 ? 8 : most; lines >= 4; lines /= 2)
      shapes.push_back({4, 1, lines, 64, lines == 4 ? 8 : 16});
    return shapes;
  }

  int registersOf(const Role &role) const {
    int elements = role.warpLines * role.warpStep / kWarpThreads, words = sumBytes_ / 4;
    int registers = static_cast<int>(std::max(role.scores.size(), role.outputs.size())) * elements;
    for (const Role::Output &output : role.outputs)
      registers += role.warpLines * role.columnsOf(output) / kWarpThreads;
    registers *= words;
    for (Operation *load : role.middle.early)
      registers +=
          words * (movesAlongHeld(load, chain_, role.isDown) ? elements : role.warpStep / 4);
    if (role.keepsHeld)
      for (const Role::Score &score : role.scores)
        registers += role.warpLines * score.held.columns * feedBytes_ / 4 / kWarpThreads;
    return registers;
  }

  /// What registersOf() may come to, for `ptxas` to spill nothing at the usual widths. It needs
  /// more registers of its own for `mma.sync` on sm_90a, and for rounding to TF32.
  int registerBudgetOf(const Role &role) const {
    if (unit_ == Unit::FMA)
      return 160;
    if (unit_ == Unit::MMA && (options_.target == Target::SM90A || feedBytes_ == 4))
      return role.warpLines > kFragmentRows ? 144 : 176;
    return role.middle.early.empty() ? 192 : 176;
  }

  /// Takes the longest step, and then the most stages, that fit. If it `maySpill`, the shortest
  /// step need only fit shared memory.
  bool fitSteps(Role &role, const WarpShape &shape, int leastStep, int64_t sharedBytes,
                bool maySpill) const {
    role.heldWarps = shape.heldWarps;
    role.streamWarps = shape.streamWarps;
    role.warpLines = shape.warpLines;
    // Warpgroups that run apart use two slots at once.
    int usualStages = unit_ == Unit::WGMMA ? 4 : 3;
    int mostStages = role.takesChunks ? 2 : std::max(overrides_.stages.value_or(usualStages), 2);
    int leastStages = std::min(mostStages, usualStages - 1);
    for (role.warpStep = shape.warpStep; role.warpStep >= leastStep; role.warpStep /= 2) {
      if (registersOf(role) > registerBudgetOf(role) && !(maySpill && role.warpStep == leastStep))
        continue;
      for (role.stages = mostStages; role.stages >= leastStages; --role.stages)
        if (SharedLayout(role, unit_, sumBytes_).bytes <= sharedBytes)
          return true;
    }
    return false;
  }

  bool fitShape(Role &role, const WarpShape &shape, bool isLast) {
    // Two blocks on a multiprocessor fill each other's waits.
    int64_t half = (options_.target == Target::SM90A ? 113 : 81) * int64_t{1024};
    int usefulStep = std::max(shape.leastStep, std::min(shape.warpStep, 32));
    if (unit_ != Unit::WGMMA && fitSteps(role, shape, usefulStep, half, /*maySpill=*/false))
      return true;
    bool isOptional = unit_ == Unit::MMA && shape.warpLines > kFragmentRows;
    return !isOptional &&
           fitSteps(role, shape, shape.leastStep, sharedBytesPerBlock(options_.target, facts_),
                    /*maySpill=*/isLast && unit_ != Unit::WGMMA);
  }

  bool fit(Role &role) {
    for (bool takesChunks : {false, true}) {
      if (takesChunks && unit_ == Unit::WGMMA)
        break;
      role.takesChunks = takesChunks;
      stageMatrices(role);
      SmallVector<WarpShape> shapes = shapesFor(role);
      for (const WarpShape &shape : shapes) {
        if (!fitShape(role, shape, &shape == &shapes.back()))
          continue;
        constexpr int kSpareRegisters = 32;
        role.keepsHeld = unit_ == Unit::MMA && !takesChunks;
        role.keepsHeld &= registersOf(role) <= registerBudgetOf(role) - kSpareRegisters;
        return true;
      }
    }
    return false;
  }

  /// Only the choice to split is guarded, so a growing `N` crosses one bound.
  std::optional<Size> splitsOf(const ChainSchedule &schedule) {
    const Role &role = schedule.roles.front();
    if (chain_.outputs.size() > 1 || role.isDown || overrides_.splits == 1)
      return std::nullopt;
    if (overrides_.splits)
      return Size(*overrides_.splits);
    Size blocks = schedule.blocksOf(role);
    if (!facts_.isAtMost(blocks, kUsualMultiprocessors * 3 / 4) ||
        !facts_.isAtMost(-chain_.n, -2 * kLeastShare - 1))
      return std::nullopt;
    Size room = floorDiv(2 * Size::symbol(kMultiprocessorsSymbol), max(blocks, 1));
    return max(min(min(room, kMostShares), ceilDiv(chain_.n, kLeastShare)), 1);
  }

  bool wantsWarpgroups() {
    if (options_.target != Target::SM90A || feedBytes_ != 2 || overrides_.wgmma == 0)
      return false;
    auto matrices = chain_.middle->getBlock()->getOps<kernel::MatrixOp>();
    // A narrow matrix would be mostly padding.
    auto isWide = [](kernel::MatrixOp matrix) { return matrix.getWidth() > 32; };
    if (overrides_.wgmma != 1 &&
        (!llvm::all_of(matrices, isWide) || (overrides_.tile ? *overrides_.tile < 128 : isSmall())))
      return false;
    return llvm::all_of(matrices, [&](kernel::MatrixOp matrix) { return fitsTensorMap(matrix); });
  }

  /// No axis is too long for one: a check bounds the lines, and each batch has a block.
  bool fitsTensorMap(kernel::MatrixOp matrix) {
    SmallVector<size_t> axes = tensorMapAxesOf(matrix);
    auto isForward = [&](size_t axis) {
      const Size &stride = matrix.getStrides()[axis];
      return stride != 0 && (stride.isNonNegative() || facts_.isAtMost(-stride, -1));
    };
    return lanesOf(matrix) * feedBytes_ == kAccessBytes && axes.size() < kMostMappedAxes &&
           llvm::all_of(axes, isForward);
  }

  const kernel::Chain &chain_;
  SizeFacts &facts_;
  const TargetOptions &options_;
  const Overrides &overrides_;
  int feedBytes_, sumBytes_;
  Size rows_;
  Unit unit_ = Unit::FMA;
};

} // namespace

ChainChoice chooseChainSchedule(const kernel::Chain &chain, SizeFacts &facts,
                                const TargetOptions &options, const Overrides &overrides) {
  return ChainChooser(chain, facts, options, overrides).choose();
}

} // namespace nf::ptx
