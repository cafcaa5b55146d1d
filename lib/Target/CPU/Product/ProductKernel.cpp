#include "ProductKernel.h"

#include "../Combine.h"
#include "../Tile.h"
#include "Epilogue.h"
#include "FewRows.h"
#include "MatrixUnit.h"
#include "PackedCopy.h"
#include "Packing.h"

using namespace mlir;

namespace nf::cpu {
namespace {

constexpr StringLiteral kFinishSuffix = "_finish";

class ProductEmitter {
public:
  ProductEmitter(KernelBuilder &b, const ProductSchedule &schedule, const WorkspaceLayout &layout,
                 Value scratch, const std::optional<PackedCopy> &packedCopy)
      : b_(b), schedule_(schedule), product_(schedule.product), partition_(schedule.partition),
        layout_(layout), scratch_(scratch), packedCopy_(packedCopy),
        workspace_(workspaceOf(b.task())), zero_(b.size(0)), one_(b.size(1)) {}

  void emitTask() {
    if (schedule_.usesMatrixUnit())
      unit_ = MatrixUnit::acquire(b_, schedule_);
    if (schedule_.prefetches && schedule_.method == Method::Packed)
      lookahead_.emplace(b_);
    if (partition_.splitsDepth)
      multiplyRegion(whole(), shareOf(b_, schedule_.depthBlocks(), 1, b_.task(), tasks()));
    else
      forEachRegion([&](const Region &region) { multiplyRegion(region, allDepthBlocks()); });
    if (unit_)
      unit_->release();
  }

  /// After tasks have shared the depth: adds their sums to the first task's, in order.
  void emitFinish() {
    Region region = whole();
    Workspace first = workspaceOf(zero_);
    auto forEachOther = [&](function_ref<void(const Workspace &)> body) {
      b_.forEach({one_, tasks()}, one_, [&](Int task) { body(workspaceOf(task)); });
    };
    Range rows = shareOf(b_, product_.m, 1, b_.task(), tasks());
    forEachColumnBlock(region, [&](Int block, Range columns) {
      b_.forEach(rows, one_, [&](Int row) {
        Matrix sums = first.sums(block).from(row, zero_);
        forEachOther([&](const Workspace &other) {
          addRow(other.sums(block).from(row, zero_), sums, columns.length());
        });
        emitEpilogue(b_, schedule_, region.batch, {row, row + 1}, columns, sums);
      });
    });
    b_.when(b_.task().isZero(), [&] {
      for (const Operand &operand : {leftOf(region, first), rightOf(region, first)}) {
        forEachOther([&](const Workspace &other) { operand.addTotals(other); });
        operand.storeRows();
      }
    });
  }

private:
  struct Region {
    Place batch;
    Range rows, columns;
  };
  struct Block {
    Int index; ///< Among the region's blocks of columns.
    Range columns;
    const Depth &depth;
    /// Among the blocks of depth.
    Value isFirst, isLast;
    Int depthIndex;
    Workspace panels;
  };

  Int tasks() { return b_.size(partition_.threads); }
  Workspace workspaceOf(Int task) { return {b_, schedule_, layout_, scratch_, task}; }
  Operand leftOf(const Region &region, const Workspace &workspace) {
    return {b_, schedule_, schedule_.left, workspace, region.batch, region.rows};
  }
  Operand rightOf(const Region &region, const Workspace &workspace) {
    return {b_, schedule_, schedule_.right, workspace, region.batch, region.columns};
  }
  Region whole() {
    return {Place(product_.batch.size(), zero_),
            {zero_, b_.size(product_.m)},
            {zero_, b_.size(product_.n)}};
  }
  Range allDepthBlocks() { return {zero_, b_.size(schedule_.depthBlocks())}; }

  /// Cuts `range` into the fewest pieces of at most `most`, all about equal, at multiples of
  /// `unit`. An empty range is one piece, so that the other operand's stores still run.
  void forEachPiece(Range range, int64_t most, int64_t unit, function_ref<void(Int, Range)> body) {
    Int length = range.length().max(one_), pieces = (length + (most - 1)) / most;
    Int step = ((length + pieces - 1) / pieces).roundUp(unit);
    b_.forEach((length + step - 1) / step, 1, [&](Int index) {
      Int begin = range.begin + index * step;
      body(index, {begin, (begin + step).min(range.end)});
    });
  }

  void forEachRegion(function_ref<void(const Region &)> body) {
    Int across = b_.size(partition_.columnShares), down = b_.size(partition_.rowShares);
    Int shares = b_.size(product_.batchCount()) * down * across;
    auto firstShareOf = [&](Int task) { return shares * task / tasks(); };
    b_.forEach({firstShareOf(b_.task()), firstShareOf(b_.task() + 1)}, one_, [&](Int share) {
      Place batch = unflatten(b_, share / (down * across), product_.batch);
      Int rowShare = share / across % down, columnShare = share % across;
      Range rows = shareOf(b_, product_.m, schedule_.tileHeights.back(), rowShare, down);
      Range columns = shareOf(b_, product_.n, schedule_.columnUnit(), columnShare, across);
      Value hasWork = b_.both(rowShare < b_.select(rows.begin < rows.end, down, one_),
                              columnShare < b_.select(columns.begin < columns.end, across, one_));
      b_.when(hasWork, [&] {
        forEachPiece(columns, schedule_.regionColumns, schedule_.columnUnit(),
                     [&](Int, Range part) {
                       forEachPiece(rows, schedule_.regionRows, schedule_.stripRows,
                                    [&](Int, Range band) { body({batch, band, part}); });
                     });
      });
    });
  }

  void forEachColumnBlock(const Region &region, function_ref<void(Int, Range)> body) {
    forEachPiece(region.columns, schedule_.blockColumns, schedule_.columnUnit(), body);
  }

  /// Finds the reductions that the feeds wait for.
  void prepare(Operand &operand, Range rows) {
    operand.clearReductions();
    for (ArrayRef<kernel::ReduceOp> pass : operand.own().passes) {
      forEachDepthBlock(b_, schedule_, allDepthBlocks(),
                        [&](Int, const Depth &depth) { reduceBlock(operand, pass, rows, depth); });
      operand.markComplete(pass);
    }
  }

  void multiplyRegion(const Region &region, Range depthBlocks) {
    Operand left = leftOf(region, workspace_), right = rightOf(region, workspace_);
    prepare(left, region.rows);
    prepare(right, region.columns);
    forEachDepthBlock(b_, schedule_, depthBlocks, [&](Int depthBlock, const Depth &depth) {
      Value isFirst = (depthBlock - depthBlocks.begin).isZero();
      Value isLast =
          partition_.splitsDepth ? b_.truth(false) : (depthBlocks.end - depthBlock - 1).isZero();
      forEachColumnBlock(region, [&](Int index, Range columns) {
        Block block{index,
                    columns,
                    depth,
                    isFirst,
                    isLast,
                    depthBlock,
                    packedCopy_ ? packedCopy_->panels(b_, depthBlock, columns.begin) : workspace_};
        if (schedule_.method == Method::Packed)
          multiplyPacked(region, block, left, right);
        else
          multiplyFewRows(region, block, left, right);
      });
    });
    if (partition_.splitsDepth)
      return;
    b_.when(region.columns.begin.isZero(), [&] { left.storeRows(); });
    b_.when(region.rows.begin.isZero(), [&] { right.storeRows(); });
  }

  /// 1 or 0. Otherwise all tiles use the same place, which stays in the first cache.
  Int keepsSums() { return b_.size(schedule_.keepsSums()); }
  Matrix sumsAt(const Block &block, Int row) {
    return workspace_.sums(block.index * keepsSums()).from(row * keepsSums(), zero_);
  }
  /// With one block of columns, nothing comes back for a strip, and the next takes its place.
  Matrix leftAt(const Region &region, Int row) {
    Value isKept = b_.size(schedule_.blockColumns) < region.columns.length();
    Int index = row - region.rows.begin;
    return workspace_.left().from(b_.select(isKept, index, index % schedule_.stripRows), zero_);
  }

  /// The right block stays in the second cache, while each row of tiles goes across it.
  void multiplyPacked(const Region &region, const Block &block, const Operand &left,
                      const Operand &right) {
    if (!packedCopy_)
      packRight(right, block.columns, block.depth, block.panels);
    b_.forEach(region.rows, b_.size(schedule_.stripRows), [&](Int begin) {
      Range strip{begin, (begin + schedule_.stripRows).min(region.rows.end)};
      b_.when(block.index.isZero(),
              [&] { packLeft(left, strip, block.depth, leftAt(region, begin)); });
      b_.forEach(strip, b_.size(schedule_.tileRows()), [&](Int row) {
        if (lookahead_)
          lookahead_->refill([&] {
            announceNextRow(region, block, row);
            announceNextStrip(region, block, left, strip, row);
            announceNextBlock(region, block, right, row);
          });
        multiplyRowOfTiles(region, block, {row, (row + schedule_.tileRows()).min(strip.end)});
      });
    });
  }

  void multiplyRowOfTiles(const Region &region, const Block &block, Range rows) {
    Matrix left = leftAt(region, rows.begin);
    b_.forEach(block.columns, b_.size(schedule_.epilogueLanes), [&](Int begin) {
      Range pack{begin, (begin + schedule_.epilogueLanes).min(block.columns.end)};
      Int offset = begin - block.columns.begin;
      Matrix sums = sumsAt(block, rows.begin - region.rows.begin).from(zero_, offset * keepsSums());
      b_.forEach(pack.length(), schedule_.tileColumns(), [&](Int column) {
        multiplyTile(rows.length(),
                     {left, block.panels.panel(offset + column), sums.from(zero_, column),
                      block.depth.steps, block.isFirst, lookahead_});
      });
      b_.when(block.isLast, [&] { emitEpilogue(b_, schedule_, region.batch, rows, pack, sums); });
    });
  }

  void multiplyTile(Int rows, const TileWork &work) {
    withTileHeight(b_, schedule_, rows, [&](int64_t height) {
      if (unit_)
        unit_->multiplyTile(height, work);
      else
        multiplyInRegisters(b_, schedule_, height, work);
    });
  }

  /// What the row of tiles after the one at `row` will need.
  void announceNextRow(const Region &region, const Block &block, Int row) {
    Int first = row + schedule_.tileRows();
    Range rows{first, (first + schedule_.tileRows()).min(region.rows.end)};
    b_.when(zero_ < block.index,
            [&] { lookahead_->add(leftAt(region, first), rows.length(), block.depth.steps); });
    b_.when(zero_ < keepsSums(), [&] {
      Matrix sums = sumsAt(block, first - region.rows.begin);
      for (int64_t feed = 0; feed < schedule_.feeds(); ++feed)
        lookahead_->add(sums.from(zero_, b_.size(feed * schedule_.blockColumns)), rows.length(),
                        block.columns.length());
    });
    b_.when(block.isLast,
            [&] { announceEpilogue(*lookahead_, schedule_, region.batch, rows, block.columns); });
  }

  /// Each row of tiles in a strip fetches a share of the next strip.
  void announceNextStrip(const Region &region, const Block &block, const Operand &left, Range strip,
                         Int row) {
    b_.when(b_.both(block.index.isZero(), strip.end < region.rows.end), [&] {
      left.announce(
          *lookahead_, {strip.end, (strip.end + schedule_.stripRows).min(region.rows.end)},
          block.depth.outer, block.depth.inner, (row - strip.begin) / schedule_.tileRows(),
          b_.size(schedule_.stripRows / schedule_.tileRows()));
    });
  }

  /// Each row of tiles in a region fetches a share of the next right block, which lies beside this
  /// one or else deeper.
  void announceNextBlock(const Region &region, const Block &block, const Operand &right, Int row) {
    Value isBeside = block.columns.end < region.columns.end;
    Int column = b_.select(isBeside, block.columns.end, region.columns.begin);
    Range inner = block.depth.inner;
    Int deeper = b_.select(isBeside, inner.begin, inner.end);
    Range depth{deeper, (deeper + inner.length()).min(b_.size(schedule_.innerDepth()))};
    int64_t height = schedule_.tileRows();
    Range columns{column, (column + block.columns.length()).min(region.columns.end)};
    Int share = (row - region.rows.begin) / height,
        shares = (region.rows.length() / height).max(one_);
    b_.when(depth.begin < depth.end, [&] {
      if (!packedCopy_)
        return right.announce(*lookahead_, columns, block.depth.outer, depth, share, shares);
      Workspace next =
          packedCopy_->panels(b_, block.depthIndex + b_.select(isBeside, zero_, one_), column);
      Int words = columns.length() / schedule_.tileColumns() * layout_.panelPitch / shares;
      lookahead_->add(next.panel(zero_).from(zero_, share * words), one_, words);
    });
  }

  void multiplyFewRows(const Region &region, const Block &block, const Operand &left,
                       const Operand &right) {
    b_.when(block.index.isZero(),
            [&] { packLeft(left, region.rows, block.depth, workspace_.left()); });
    FewRowsWork work{workspace_.left(), sumsAt(block, zero_), region.rows.length(),
                     block.columns,     block.depth,          block.isFirst};
    if (schedule_.method == Method::Dots)
      multiplyByDots(right, work);
    else
      multiplyByScaledRows(right, work, workspace_.spareSums());
    b_.when(block.isLast, [&] {
      emitEpilogue(b_, schedule_, region.batch, region.rows, block.columns, work.sums);
    });
  }

  void addRow(const Matrix &from, const Matrix &to, Int columns) {
    Type vector = VectorType::get(schedule_.lanes, schedule_.word);
    b_.forEach(columns, schedule_.lanes, [&](Int column) {
      for (int64_t feed = 0; feed < schedule_.feeds(); ++feed) {
        Int at = column + feed * schedule_.blockColumns;
        Real sum(b_, b_.load(vector, to.at(zero_, at)));
        b_.store(sum + Real(b_, b_.load(vector, from.at(zero_, at))), to.at(zero_, at));
      }
    });
  }

  KernelBuilder &b_;
  const ProductSchedule &schedule_;
  const kernel::Product &product_;
  const Partition &partition_;
  const WorkspaceLayout &layout_;
  Value scratch_;
  const std::optional<PackedCopy> &packedCopy_;
  Workspace workspace_;
  Int zero_, one_;
  std::unique_ptr<MatrixUnit> unit_;
  std::optional<Lookahead> lookahead_;
};

} // namespace

ScheduledLaunch emitProduct(kernel::LaunchOp launch, const ProductSchedule &schedule,
                            const Processor &processor) {
  const Size &threads = schedule.partition.threads;
  WorkspaceLayout layout(schedule);
  Value scratch =
      allocateScratch(launch, IntegerType::get(launch.getContext(), 8), threads * layout.bytes);
  std::optional<PackedCopy> packedCopy = PackedCopy::allocate(launch, schedule, layout);

  KernelBuilder b(launch, processor);
  ProductEmitter(b, schedule, layout, scratch, packedCopy).emitTask();
  ScheduledLaunch scheduled{
      {.arguments = b.finish(), .tasks = threads, .threads = threads, .schedule = schedule.str()}};
  if (packedCopy)
    scheduled.before.push_back(packedCopy->emitPacking(launch, processor));
  if (schedule.partition.splitsDepth) {
    KernelBuilder finish(launch, processor, kFinishSuffix);
    ProductEmitter(finish, schedule, layout, scratch, packedCopy).emitFinish();
    scheduled.after.push_back({.kernel = (launch.getName() + kFinishSuffix).str(),
                               .arguments = finish.finish(),
                               .tasks = threads,
                               .threads = threads,
                               .schedule = "adds the shares of the depth"});
  }
  return scheduled;
}

} // namespace nf::cpu
