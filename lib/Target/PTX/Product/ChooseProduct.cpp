// Chooses a product's instructions, its tiles, and how its operands reach them.
#include "ProductSchedule.h"

using namespace mlir;

namespace nf::ptx {
namespace {

struct TileShape {
  int rows, columns, depthBytes, rowWarps, columnWarps, depthWarps;
};

/// By the value of the override `tile`. Those with few rows are bound by reading the right operand,
/// so they are narrow, to make many blocks, and deep, to have many bytes on their way.
TileShape shapeNamed(int tile) {
  switch (tile) {
  case 4:
  case 16:
    return {tile, 32, 512, 1, 1, 8};
  case 32:
    return {32, 32, 256, 2, 1, 4};
  case 64:
    return {64, 64, 128, 2, 2, 2};
  case 128:
    return {128, 128, 64, 4, 2, 1};
  default:
    return {128, 256, 128, 2, 4, 1};
  }
}

/// What every card allows a block, and an H100 allows two.
constexpr int kUsualSharedBytes = 99 * 1024;
/// The least depth that is worth a block of its own.
constexpr int64_t kLeastShare = 512;

/// What choosing needs to know of an operand's nest.
struct OperandTraits {
  OperandTraits(kernel::NestOp nest, int feedBytes, SizeFacts &facts) : analysis(nest) {
    bool isAcrossRows = nest.getRows().back() != 1 && liesAcrossRows(analysis);
    schedule.packing = choosePacking(analysis, facts, isAcrossRows, kAccessBytes / feedBytes);
    SmallVector<Value, 2> feeds = feedsOf(nest);
    schedule.feeds = static_cast<int>(feeds.size());
    for (kernel::ReduceOp reduce : nest.getOps<kernel::ReduceOp>())
      schedule.totalBytes = std::max(schedule.totalBytes, bytesOf(reduce.getType()));

    SmallVector<Operation *> loads = earlyLoadsOf(analysis, analysis.phases().back());
    bool feedsLoads = llvm::all_of(
        feeds, [&](Value feed) { return llvm::is_contained(loads, feed.getDefiningOp()); });
    isPlain = feedsLoads && !analysis.hasReduce();
    const Packing &packing = schedule.packing;
    if (isPlain && llvm::all_of(loads, [&](Operation *load) { return packing.canCopyAsync(load); }))
      schedule.route = Route::Copy;
    isWide = packing.lanes * feedBytes == kAccessBytes;

    auto isOtherLoad = [&](Operation *op) {
      return isa<kernel::LoadOp>(op) && op != feeds.front().getDefiningOp();
    };
    reducesItsFeed = feedsLoads && analysis.hasReduce() && analysis.phases().size() == 1 &&
                     isWide && packing.lanesOf(loads.front()) == packing.lanes &&
                     llvm::none_of(analysis.sweptOps(analysis.phases().back()), isOtherLoad);

    DenseSet<Value> rowValues;
    for (Operation *op : analysis.sweptOps(analysis.phases().back())) {
      if (auto load = dyn_cast<kernel::LoadOp>(op)) {
        int accesses = packing.isVector(load) ? packing.lanes / packing.lanesOf(load) : 1;
        packRegisters +=
            accesses * std::max(1, packing.lanesOf(load) * bytesOf(load.getType()) / 4);
      }
      for (Value used : op->getOperands())
        if (analysis.levelOf(used) == kernel::Level::Row && rowValues.insert(used).second)
          ++packRegisters;
    }
  }

  /// Whether a producer warpgroup has the registers for this many steps of it.
  bool fitsProducer(int steps) const {
    constexpr int kMostForAPack = 10;
    return isWide && steps * packRegisters <= kMostForAPack * schedule.feeds;
  }

  kernel::NestAnalysis analysis;
  OperandSchedule schedule;
  /// Whether each feed is a load, and there is nothing to reduce.
  bool isPlain = false;
  /// Whether its one feed is a load, and its reductions need no other, as a bias's gradient.
  bool reducesItsFeed = false;
  /// Whether a pack fills an access.
  bool isWide = false;
  /// What a thread holds for a pack between loading it and feeding it.
  int packRegisters = 0;
};

class ProductChooser {
public:
  ProductChooser(const kernel::Product &product, SizeFacts &facts, const TargetOptions &options,
                 const Overrides &overrides)
      : product_(product), facts_(facts), options_(options), overrides_(overrides),
        feedBytes_(bytesOf(product.feedType())), lhs_(product.lhs, feedBytes_, facts),
        rhs_(product.rhs, feedBytes_, facts), epilogue_(product.epilogue) {
    bool hasTensorCores =
        feedBytes_ == 2 || (feedBytes_ == 4 && options.precision == Precision::TF32);
    base_ = {.unit = hasTensorCores ? Unit::MMA : Unit::FMA,
             .feedBytes = feedBytes_,
             .lhs = lhs_.schedule,
             .rhs = rhs_.schedule,
             .epilogue = choosePacking(epilogue_, facts),
             .batches = product.batchCount()};
  }

  ProductChoice choose() {
    bool isSplit = overrides_.splits ? *overrides_.splits > 1 && canSplit() : wantsSplit();
    int tile = overrides_.tile ? *overrides_.tile : tileForSizes(isSplit);
    std::optional<ProductSchedule> warpgroups = withWarpgroups(tile, isSplit);
    ProductChoice choice{warpgroups ? *warpgroups : withWarps(tile)};
    if (isSplit)
      choice.schedule.splits = splitsOf(choice.schedule);
    if (warpgroups) {
      // The tiles for few rows divide a step too finely to match one of `wgmma`.
      choice.fallback =
          withWarps(std::max(tile, 32), isSplit ? std::optional(warpgroups->depth) : std::nullopt);
      choice.fallback->splits = choice.schedule.splits;
      choice.assumedShort = assumedShort_;
    }
    return choice;
  }

private:
  Size tileCount(int rows, int columns) const {
    return product_.batchCount() * ceilDiv(product_.m, rows) *
           ceilDiv(product_.n * rhs_.schedule.feeds, columns);
  }
  /// With no example, sizes count as large.
  bool hasFewerTiles(int rows, int columns, int64_t count) {
    return facts_.isAtMost(tileCount(rows, columns), count - 1);
  }
  bool isKnownAtLeast(const Size &size, int64_t least) { return facts_.isAtMost(-size, -least); }
  std::optional<int64_t> constantOf(const Size &size) const {
    return size.substitute(facts_.fixed()).constant();
  }

  /// The largest tile of which there are enough to keep most multiprocessors busy.
  int tileForSizes(bool isSplit) {
    constexpr int64_t kEnough = kUsualMultiprocessors * 3 / 4;
    if (facts_.isAtMost(product_.m, 16))
      return base_.unit == Unit::FMA && facts_.isAtMost(product_.m, 4) ? 4 : 16;
    int largest = 256;
    for (const Size &side : {product_.m, product_.n * rhs_.schedule.feeds})
      if (std::optional<int64_t> length = constantOf(side); length && *length <= 128)
        largest = std::min(largest, *length <= 32 ? 32 : *length <= 64 ? 64 : 128);
    if (isSplit)
      return std::min(largest, 128);
    if (largest == 32 || hasFewerTiles(64, 64, kEnough) || facts_.isAtMost(product_.m, 32))
      return 32;
    if (largest == 64 || hasFewerTiles(128, 128, kEnough / 2) || facts_.isAtMost(product_.m, 64))
      return 64;
    return largest == 128 || base_.unit == Unit::FMA || hasFewerTiles(128, 256, kEnough) ? 128
                                                                                         : 256;
  }

  /// A share of the depth cannot know statistics of all of it.
  bool canSplit() const {
    return lhs_.analysis.phases().size() == 1 && rhs_.analysis.phases().size() == 1;
  }

  /// Only where the depth is an outer axis of both operands, as the samples of a weight's gradient
  /// are. Any other product stays one launch.
  bool wantsSplit() {
    return canSplit() && base_.lhs.packing.isAcrossRows && base_.rhs.packing.isAcrossRows &&
           hasFewerTiles(128, 128, kUsualMultiprocessors / 2 + 1) &&
           isKnownAtLeast(product_.k(), 4 * kLeastShare);
  }

  Size splitsOf(const ProductSchedule &schedule) const {
    if (overrides_.splits)
      return *overrides_.splits;
    Size room = floorDiv(Size::symbol(kMultiprocessorsSymbol) * schedule.blocksPerMultiprocessor,
                         max(schedule.tiles(), 1));
    return max(min(room, floorDiv(product_.k(), kLeastShare)), 1);
  }

  /// One in which every warp both stages and multiplies.
  ProductSchedule withWarps(int tile, std::optional<int> depth = {}) {
    ProductSchedule schedule = base_;
    TileShape shape = shapeFor(tile, depth.has_value());
    schedule.lhs.rows = shape.rows;
    schedule.rhs.rows = shape.columns / (shape.columns >= 64 ? schedule.rhs.feeds : 1);
    schedule.rowWarps = shape.rowWarps;
    schedule.columnWarps = shape.columnWarps;
    schedule.depthWarps = shape.depthWarps;
    schedule.depth = depth.value_or(shape.depthBytes / feedBytes_);
    if (!depth)
      shortenSteps(schedule);

    int limit = shape.rows * shape.columns > 128 * 128 ? sharedLimit() : kUsualSharedBytes;
    fitStages(schedule, 4, limit);
    // Small tiles need few registers, and a block of four warps may have all that a thread can.
    bool isLean = lhs_.isWide && rhs_.isWide && !schedule.stagesInRegisters();
    if (schedule.threads() <= 128 || (isLean && shape.rows <= 64 && feedBytes_ == 2))
      schedule.blocksPerMultiprocessor = 2;
    countTiles(schedule);
    return schedule;
  }

  TileShape shapeFor(int tile, bool hasLongSteps) {
    if (tile == 192)
      tile = 128;
    constexpr int kWideSumsBytes = 128 * 256 * 4;
    bool isCopied = !base_.stagesInRegisters();
    if (!lhs_.isWide || !rhs_.isWide || feedBytes_ == 8)
      tile = std::min(tile, feedBytes_ == 8 ? 64 : 128);
    if (base_.unit == Unit::MMA)
      tile = std::max(tile, kFragmentRows);
    if (tile == 256 &&
        (base_.unit == Unit::FMA || !isCopied || hasLongSteps || sharedLimit() < kWideSumsBytes))
      tile = 128;

    TileShape shape = shapeNamed(tile);
    if (tile == 128 && base_.unit == Unit::MMA) {
      if (isCopied)
        shape.rowWarps = 2; // Larger pieces for each warp read less of shared memory.
      else
        shape.depthBytes *= 2; // A longer step covers the latency of a load into registers.
    }
    std::optional<int64_t> columns = constantOf(product_.batchCount() * product_.n);
    bool storesBits = llvm::any_of(epilogue_.nest().getOps<kernel::StoreOp>(), isOfBits);
    bool hasFewColumns = columns && *columns <= 16 * kUsualMultiprocessors;
    if (tile <= 16 && !storesBits && (hasFewColumns || base_.rhs.feeds > 1))
      shape.columns = 16;
    return shape;
  }

  /// Until a step is no longer than the depth needs, and a thread has room for its part of one.
  void shortenSteps(ProductSchedule &schedule) const {
    constexpr int kMostRegisters = 48;
    int sliceBytes = schedule.unit == Unit::MMA ? kFragmentBytes : kAccessBytes;
    int least = std::max(schedule.depthWarps * sliceBytes, kFragmentBytes) / feedBytes_;
    auto registersOf = [&](const OperandTraits &traits, const OperandSchedule &operand) {
      int packs = operand.rows * schedule.depth / operand.packing.lanes / schedule.threads();
      // Each pack also has a mask, and often an address of its own.
      return packs * (operand.route == Route::Copy ? operand.feeds : traits.packRegisters + 1);
    };
    std::optional<int64_t> inner = constantOf(product_.depth.back());
    while (schedule.depth > least &&
           ((inner && *inner <= schedule.depth / 2) ||
            registersOf(lhs_, schedule.lhs) + registersOf(rhs_, schedule.rhs) > kMostRegisters))
      schedule.depth /= 2;
  }

  void fitStages(ProductSchedule &schedule, int most, int limit) const {
    schedule.stages = std::max(overrides_.stages.value_or(most), 2);
    while (schedule.stages > 2 && schedule.sharedBytes() > limit)
      --schedule.stages;
  }

  int sharedLimit() { return static_cast<int>(sharedBytesPerBlock(options_.target, facts_)); }

  void countTiles(ProductSchedule &schedule) const {
    // An operand's stores need a tile even if the other operand has no rows.
    auto tilesOf = [](const Size &rows, int tileRows, const OperandTraits &other) {
      return ceilDiv(other.analysis.rowEffects().empty() ? rows : max(rows, 1), tileRows);
    };
    schedule.lhs.tiles =
        tilesOf(product_.m, schedule.lhs.rows * schedule.cluster, rhs_) * schedule.cluster;
    schedule.rhs.tiles = tilesOf(product_.n, schedule.rhs.rows, lhs_);
    schedule.steps.assign(product_.depth.begin(), product_.depth.end());
    schedule.steps.back() = ceilDiv(schedule.steps.back(), schedule.depth);
  }

  /// One in which a warpgroup stages and others multiply, if the target and the operands allow it.
  std::optional<ProductSchedule> withWarpgroups(int tile, bool isSplit) {
    int least = overrides_.wgmma == 1 ? 0 : 128;
    if (options_.target != Target::SM90A || feedBytes_ != 2 || overrides_.wgmma == 0 ||
        tile < least)
      return std::nullopt;
    // An operand's stores give a tile to another with no rows, whose tensor map would be blank.
    auto mayBeBlank = [&](const Size &rows, const OperandTraits &other) {
      return !other.analysis.rowEffects().empty() && !isKnownAtLeast(rows, 1);
    };
    if (mayBeBlank(product_.m, rhs_) || mayBeBlank(product_.n, lhs_))
      return std::nullopt;
    bool mapsLeft = fitsTensorMaps(lhs_), mapsRight = fitsTensorMaps(rhs_);
    // Consumers have the registers for a reduction only if the producer needs none.
    if (!mapsLeft || !mapsRight) {
      mapsLeft &= lhs_.isPlain;
      mapsRight &= rhs_.isPlain;
    }
    const OperandTraits &staged = mapsLeft ? rhs_ : lhs_;
    if (!(mapsLeft && mapsRight) && !((mapsLeft || mapsRight) && staged.fitsProducer(1)))
      return std::nullopt;

    ProductSchedule schedule = base_;
    schedule.unit = Unit::WGMMA;
    schedule.fetchesEarly = staged.fitsProducer(2);
    schedule.lhs.route = mapsLeft ? Route::TensorMap : Route::Registers;
    schedule.rhs.route = mapsRight ? Route::TensorMap : Route::Registers;
    schedule.alternates =
        mapsLeft && mapsRight && lhs_.isPlain && rhs_.isPlain && !isSplit && wantsAlternation(tile);
    // The long side goes to an operand that needs no registers.
    bool isLong = tile == 256 && !schedule.alternates;
    schedule.lhs.rows = isLong && !mapsRight ? 256 : 128;
    schedule.rhs.rows = (isLong && mapsRight ? 256 : 128) / schedule.rhs.feeds;
    if (mapsLeft && mapsRight && schedule.rhs.feeds == 1 && !schedule.alternates)
      schedule.rhs.rows = overrides_.tile || isSplit ? std::max(tile, 64) : fastestColumns();
    schedule.depth = kLineBytes / feedBytes_;
    schedule.rowWarps = 2 * kWarpgroupThreads / kWarpThreads;
    if (mapsRight && overrides_.multicast == 1)
      schedule.cluster = 2;
    fitStages(schedule, 6, sharedLimit());
    countTiles(schedule);
    return schedule;
  }

  /// Hiding the epilogue costs a smaller tile, which pays only if the depth is short.
  bool wantsAlternation(int tile) {
    constexpr int64_t kShortDepth = 1024;
    if (overrides_.alternate)
      return *overrides_.alternate == 1;
    return tile == 256 && facts_.isAtMost(product_.k(), kShortDepth);
  }

  /// Tiles run in waves of one on each multiprocessor. With few waves, a narrower tile can gain
  /// more by filling the last than it loses by reading its operands more often.
  int fastestColumns() {
    struct Width {
      int columns;
      /// For a wave with a depth of 4096: measured on an H100 for 256 and 128, and else estimated.
      int64_t microseconds;
    };
    constexpr Width kWidths[] = {{256, 44}, {192, 34}, {128, 25}, {64, 18}};
    constexpr int64_t kFewWaves = 4;
    auto timeOf = [&](Width width) {
      return ceilDiv(tileCount(128, width.columns), kUsualMultiprocessors) * width.microseconds;
    };
    Width best = kWidths[0];
    std::optional<int64_t> columns = constantOf(product_.n);
    bool hasFewWaves = hasFewerTiles(128, best.columns, kFewWaves * kUsualMultiprocessors);
    for (Width width : llvm::drop_begin(kWidths))
      if ((columns && *columns <= width.columns) ||
          (hasFewWaves && facts_.isAtMost(timeOf(width) - timeOf(best), -1)))
        best = width;
    return best.columns;
  }

  bool fitsTensorMaps(const OperandTraits &operand) {
    return (operand.isPlain || operand.reducesItsFeed) &&
           llvm::all_of(feedsOf(operand.analysis.nest()), [&](Value feed) {
             return fitsTensorMap(feed.getDefiningOp(), operand.schedule.packing);
           });
  }

  bool fitsTensorMap(Operation *load, const Packing &packing) {
    ArrayRef<Size> strides = kernel::stridesOf(load);
    SmallVector<size_t> axes = tensorMapAxesOf(load, packing);
    if (axes.size() > kMostMappedAxes || strides[axes[0]] != 1 || strides[axes[1]] == 0)
      return false;
    SmallVector<Size> starts{kernel::addressOf(bufferOf(load)) +
                             kernel::offsetOf(load) * feedBytes_};
    for (size_t axis : llvm::drop_begin(axes))
      starts.push_back(strides[axis] * feedBytes_);
    auto isForward = [&](size_t axis) {
      return strides[axis].isNonNegative() || isKnownAtLeast(strides[axis], 1);
    };
    auto isShort = [&](size_t axis) {
      Size extent = extentOf(cast<kernel::NestOp>(load->getParentOp()), axis);
      if (facts_.isAtMost(extent, kLongestMappedAxis))
        return true;
      if (isKnownAtLeast(extent, kLongestMappedAxis + 1))
        return false;
      assumedShort_.push_back(extent);
      return true;
    };
    return facts_.areMultiples(starts, kAccessBytes) && llvm::all_of(axes, isForward) &&
           llvm::all_of(axes, isShort);
  }

  const kernel::Product &product_;
  SizeFacts &facts_;
  const TargetOptions &options_;
  const Overrides &overrides_;
  int feedBytes_;
  OperandTraits lhs_, rhs_;
  kernel::NestAnalysis epilogue_;
  /// What does not depend on the tile.
  ProductSchedule base_;
  std::vector<Size> assumedShort_;
};

} // namespace

ProductChoice chooseProductSchedule(const kernel::Product &product, SizeFacts &facts,
                                    const TargetOptions &options, const Overrides &overrides) {
  return ProductChooser(product, facts, options, overrides).choose();
}

} // namespace nf::ptx
