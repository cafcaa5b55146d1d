// A region of packed panels stays in the second cache, while packed blocks pass through the first.
#include "../Tile.h"
#include "Methods.h"
#include "Middle.h"
#include "Outputs.h"
#include "Tiles.h"
#include "Vectors.h"

using namespace mlir;

namespace nf::cpu {
namespace {

Place with(Place place, Int last) {
  place.push_back(last);
  return place;
}

class PackedShare {
public:
  PackedShare(const Scratch &scratch, const Share &share)
      : scratch_(scratch), share_(share), b_(scratch.b), schedule_(scratch.schedule),
        chain_(schedule_.chain), zero_(b_.size(0)), one_(b_.size(1)),
        batch_(unflatten(b_, share.job, chain_.batch)) {
    if (schedule_.prefetches)
      lookahead_.emplace(b_);
  }

  void emit() {
    Int parts = share_.parts.length();
    Int regions = (parts + (schedule_.regionPanels - 1)) / schedule_.regionPanels;
    Int each = (parts + regions - 1) / regions;
    b_.forEach(share_.parts, each, [&](Int begin) {
      Int end = (begin + each).min(share_.parts.end);
      // A job with no rows has one part, but no panel.
      emitRegion({{begin, end.min(b_.size(chain_.groupCount() * schedule_.panelCount()))},
                  (begin - share_.parts.begin).isZero(),
                  (share_.parts.end - end).isZero()});
    });
  }

private:
  struct Region {
    Range parts;
    Value isFirst, isLast;
  };
  struct Panel {
    Place first; ///< Along the rows of the middle.
    Int index;   ///< Within the region.
    Int rows;
    /// How many its last row has; perhaps fewer than none.
    Int columns;
  };
  struct Block {
    Int first;
    /// Where its sums are, among those that are summed down.
    Int row;
  };

  Panel panelAt(const Region &region, Int part) {
    return panelOf(batch_, part, part - region.parts.begin);
  }
  Panel panelOf(Place first, Int part, Int indexInRegion) {
    Int panels = b_.size(max(schedule_.panelCount(), 1)), index = part % panels;
    // Short and long panels alternate, so that tasks that share a job have equal work.
    if (schedule_.diagonal)
      index = b_.select(share_.isWhole, index,
                        b_.select((index & 1).isZero(), index >> 1, panels - 1 - (index >> 1)));
    llvm::append_range(first, unflatten(b_, part / panels, chain_.group));
    Int row = index * schedule_.panelRows;
    Int rows = (b_.size(chain_.m) - row).min(b_.size(schedule_.panelRows));
    Int columns = b_.size(chain_.n);
    if (schedule_.diagonal)
      columns = columns.min(row + rows + b_.size(*schedule_.diagonal));
    return {with(first, row), indexInRegion, rows, columns};
  }

  Int rowOf(const Panel &panel) { return panel.index * schedule_.panelRows; }
  Vectors vectorsOf(kernel::MatrixOp matrix, const Panel &panel) {
    return {b_, schedule_, matrix, panel.first, panel.rows};
  }
  Vectors vectorsOf(kernel::MatrixOp matrix, Place batch, Int column, Int count) {
    batch.append(chain_.group.size() + 1, zero_);
    return {b_, schedule_, matrix, with(batch, column), count};
  }
  Int lengthOfBlock(Int first, Int end) {
    return (end - first).min(b_.size(schedule_.blockColumns));
  }
  void forEachOutput(bool isSummedDown, function_ref<void(size_t)> body) {
    for (auto [index, output] : llvm::enumerate(chain_.outputs))
      if (output.isSummedDown() == isSummedDown)
        body(index);
  }
  auto packedAlong(bool columns) {
    return llvm::make_filter_range(scratch_.layout.packed, [columns](ScratchLayout::Packed entry) {
      return entry.matrix.getAlongColumns() == columns;
    });
  }

  /// Each once, in however many forms it is packed.
  SmallVector<kernel::MatrixOp> matricesAlong(bool columns) {
    SmallVector<kernel::MatrixOp> matrices;
    for (const ScratchLayout::Packed &entry : packedAlong(columns))
      if (llvm::none_of(matrices,
                        [&](kernel::MatrixOp known) { return isSameMatrix(known, entry.matrix); }))
        matrices.push_back(entry.matrix);
    return matrices;
  }

  void emitRegion(const Region &region) {
    Values longest = b_.loop(region.parts, one_, zero_.value(), [&](Int part, Values most) {
      return Values{panelAt(region, part).columns.max({b_, most[0]}).value()};
    });
    Int seen(b_, longest[0]), all = b_.size(chain_.n);
    // With no columns there is one block, in which the panels begin and end.
    Int end = (schedule_.sumsDown() ? all : seen).max(one_);
    Value keepsNothing = b_.both(share_.isWhole, b_.both(region.isFirst, region.isLast));
    b_.forEach(end, schedule_.blockColumns, [&](Int first) {
      Block block{first, b_.select(keepsNothing, zero_, first)};
      Int length = lengthOfBlock(first, all);
      b_.when(region.isFirst, [&] {
        forEachOutput(true, [&](size_t output) {
          clearRows(scratch_.sums(output, block.row), {zero_, length.roundUp(kColumnsPadding)},
                    schedule_.lanes);
        });
      });
      b_.when(first < seen, [&] {
        for (const ScratchLayout::Packed &entry : packedAlong(true))
          vectorsOf(entry.matrix, batch_, first, lengthOfBlock(first, seen))
              .pack(entry.form, scratch_.packed(entry, zero_), kColumnsPadding);
      });
      b_.forEach(region.parts, one_,
                 [&](Int part) { visit(region, panelAt(region, part), block, seen); });
      b_.when(b_.both(share_.isWhole, region.isLast), [&] {
        forEachOutput(true, [&](size_t output) {
          finishOutput(scratch_, output, with(batch_, first), block.row, length);
        });
      });
    });
  }

  /// A panel is packed as it meets its first block and finished after its last, so that memory is
  /// busy all along.
  void visit(const Region &region, const Panel &panel, const Block &block, Int seen) {
    b_.when(block.first < panel.columns.max(one_), [&] {
      b_.when(block.first.isZero(), [&] { begin(panel); });
      Value isLast = panel.columns < block.first + (schedule_.blockColumns + 1);
      if (lookahead_)
        lookahead_->refill([&] { announce(region, panel, block, seen, isLast); });
      b_.when(zero_ < panel.columns, [&] { meet(panel, block); });
      b_.when(isLast, [&] {
        forEachOutput(false, [&](size_t output) {
          finishOutput(scratch_, output, panel.first, rowOf(panel), panel.rows);
        });
      });
    });
  }

  void begin(const Panel &panel) {
    for (const ScratchLayout::Packed &entry : packedAlong(false))
      vectorsOf(entry.matrix, panel)
          .pack(entry.form, scratch_.packed(entry, panel.index), schedule_.panelRows);
    forEachOutput(false, [&](size_t output) {
      clearRows(scratch_.sums(output, rowOf(panel)), {zero_, b_.size(schedule_.panelRows)},
                schedule_.lanes);
    });
    clearStatistics(scratch_, rowOf(panel), schedule_.panelRows);
  }

  /// Queues what will be read and written between this meeting and the next.
  void announce(const Region &region, const Panel &panel, const Block &block, Int seen,
                Value isLast) {
    b_.when(isLast, [&] {
      forEachOutput(false, [&](size_t output) {
        lookahead_->add(schedule_.epilogues[output], panel.first, panel.first.size() - 1,
                        panel.rows, b_.size(widthOf(chain_.outputs[output].matrix)));
      });
    });
    Int next = region.parts.begin + panel.index + 1;
    Int following = region.parts.end - next;
    b_.when(b_.both(block.first.isZero(), zero_ < following),
            [&] { announcePanel(panelAt(region, next)); });
    b_.when(following < 2, [&] { announceBlock(region, block, seen, following); });
  }

  void announcePanel(const Panel &panel) {
    for (kernel::MatrixOp matrix : matricesAlong(false))
      vectorsOf(matrix, panel).announce(*lookahead_);
  }

  /// The last two panels that meet a block each fetch half of its results and of the next block,
  /// which may be another region's or another job's.
  void announceBlock(const Region &region, const Block &block, Int seen, Int following) {
    auto halfOf = [&](Int first, Int end) -> Range {
      Int length = lengthOfBlock(first, end);
      Int middle = first + b_.select(one_ < region.parts.length(), length >> 1, zero_);
      return {b_.select(following.isZero(), middle, first),
              b_.select(following.isZero(), first + length, middle)};
    };
    Int all = b_.size(chain_.n), next = block.first + schedule_.blockColumns;
    b_.when(b_.both(share_.isWhole, region.isLast), [&] {
      Range half = halfOf(block.first, all);
      forEachOutput(true, [&](size_t output) {
        lookahead_->add(schedule_.epilogues[output], with(batch_, half.begin), batch_.size(),
                        half.length(), b_.size(widthOf(chain_.outputs[output].matrix)));
      });
    });

    Value goesOn = next < seen;
    Int job = share_.job + b_.select(goesOn, zero_, b_.select(region.isLast, one_, zero_));
    b_.when(job < b_.size(schedule_.jobs.count), [&] {
      Place batch = unflatten(b_, job, chain_.batch);
      Range half = halfOf(b_.select(goesOn, next, zero_), all);
      for (kernel::MatrixOp matrix : matricesAlong(true))
        vectorsOf(matrix, batch, half.begin, half.length()).announce(*lookahead_);
      b_.when(b_.both(seen < next + 1, following.isZero()), [&] {
        announcePanel(panelOf(batch, b_.select(region.isLast, zero_, region.parts.end), zero_));
      });
    });
  }

  void meet(const Panel &panel, const Block &block) {
    Meeting meeting{with(panel.first, block.first), rowOf(panel), panel.rows,
                    lengthOfBlock(block.first, panel.columns)};
    for (size_t score = 0; score < chain_.scores.size(); ++score)
      multiplyScore(score, panel, meeting);
    runMiddleOfPanel(scratch_, meeting);

    Int padded = meeting.columns.roundUp(kColumnsPadding);
    for (int64_t sheet = 0; sheet <= *llvm::max_element(scratch_.layout.sheetOfFeed); ++sheet)
      clearRows(feedsByColumn(sheet), {meeting.columns, padded}, schedule_.lanes);
    forEachOutput(true, [&](size_t output) { sumDown(output, panel, block, meeting); });
    llvm::SmallDenseSet<int64_t> paired;
    forEachOutput(false, [&](size_t output) {
      int64_t sheet = scratch_.layout.sheetOfFeed[output];
      if (schedule_.depthPerStep() == 2 && paired.insert(sheet).second)
        pairColumns(feedsByColumn(sheet), padded);
      sumAcross(output, meeting);
    });
  }

  Matrix feedsByColumn(int64_t sheet) {
    Matrix feeds = scratch_.sheet(sheet);
    feeds.pitch /= schedule_.depthPerStep();
    return feeds;
  }

  /// From words of two rows to words of two columns.
  void pairColumns(const Matrix &feeds, Int columns) {
    Type halves = VectorType::get(schedule_.panelRows, b_.getI16Type());
    b_.forEach(columns, 2, [&](Int column) {
      Value even = feeds.at(column, zero_), odd = feeds.at(column + 1, zero_);
      b_.store(pairUp(b_, b_.load(halves, even), b_.load(halves, odd)), even);
    });
  }

  Values multiplyTile(int64_t rows, Value factors, int64_t rowPitch, int64_t stepPitch,
                      const Matrix &right, int64_t vectors, Range steps) {
    auto vectorAt = [&](Int first, int64_t offset, int64_t index) {
      return b_.load(scratch_.vectorType(),
                     right.from(first, zero_).at(offset, index * schedule_.lanes));
    };
    return multiply(b_, schedule_,
                    {rows, vectors, factors, rowPitch, stepPitch, vectorAt, steps, kTurnSteps,
                     lookahead_ ? &*lookahead_ : nullptr});
  }

  void multiplyScore(size_t score, const Panel &panel, const Meeting &meeting) {
    auto [alongRows, alongColumns] = chain_.scores[score];
    Matrix rows = scratch_.packed(alongRows, Form::Transposed, panel.index);
    Matrix columns = scratch_.packed(alongColumns, Form::Plain, zero_);
    int64_t vectors = schedule_.panelRows / schedule_.lanes;
    Int steps = b_.size(ceilDiv(widthOf(alongRows), schedule_.depthPerStep()));
    b_.forEach(meeting.columns, schedule_.scoreColumns, [&](Int column) {
      Values tile = multiplyTile(schedule_.scoreColumns, columns.at(column, zero_), columns.pitch,
                                 1, rows, vectors, {zero_, steps});
      Matrix sheet = scratch_.sheet(static_cast<int64_t>(score)).from(column, zero_);
      for (int64_t index = 0; index < std::ssize(tile); ++index)
        b_.store(tile[index], sheet.at(0, index * schedule_.lanes));
    });
  }

  /// Gives `body` the first row and column of each tile of an output, and its rows and vectors.
  void forEachTile(size_t output, Int rows, function_ref<void(Int, Int, int64_t, int64_t)> body) {
    constexpr int64_t kLow = 4, kHigh = 8;
    int64_t width = llvm::alignTo(widthOf(chain_.outputs[output].matrix), schedule_.lanes);
    int64_t across = vectorsAcross(schedule_, width, kLow);
    forEachPiece(b_, width, across * schedule_.lanes, [&](Int column, int64_t count) {
      int64_t vectors = count / schedule_.lanes;
      int64_t height =
          std::min(kHigh * vectors <= schedule_.accumulators ? kHigh : kLow, schedule_.panelRows);
      b_.forEach(rows, height, [&](Int row) { body(row, column, height, vectors); });
    });
  }

  /// The first row has the columns up to this one, counted within the block.
  Int diagonalOf(const Meeting &meeting) {
    return meeting.first[meeting.first.size() - 2] + b_.size(*schedule_.diagonal) -
           meeting.first.back();
  }
  Int stepsFor(Int count) {
    return count.roundUp(kTurnSteps * schedule_.depthPerStep()) / schedule_.depthPerStep();
  }

  void sumAcross(size_t output, const Meeting &meeting) {
    Matrix feeds = scratch_.feed(output);
    Matrix matrix = scratch_.packed(chain_.outputs[output].matrix, Form::Paired, zero_);
    forEachTile(output, meeting.rows, [&](Int row, Int column, int64_t height, int64_t vectors) {
      Int count = meeting.columns;
      if (schedule_.diagonal)
        count = count.min(diagonalOf(meeting) + row + height).max(zero_);
      Values tile = multiplyTile(height, feeds.at(zero_, row), 1, feeds.pitch,
                                 matrix.from(zero_, column), vectors, {zero_, stepsFor(count)});
      accumulate(tile, height, scratch_.sums(output, meeting.row).from(row, column),
                 chain_.weight ? scratch_.statistic(Statistic::Factor, meeting.row + row)
                               : Value());
    });
  }

  void sumDown(size_t output, const Panel &panel, const Block &block, const Meeting &meeting) {
    Matrix feeds = feedsByColumn(scratch_.layout.sheetOfFeed[output]);
    Matrix matrix = scratch_.packed(chain_.outputs[output].matrix, Form::Paired, panel.index);
    forEachTile(output, meeting.columns, [&](Int row, Int column, int64_t height, int64_t vectors) {
      Int first = zero_;
      if (schedule_.diagonal)
        first = ((row - diagonalOf(meeting)).max(zero_) / schedule_.depthPerStep()) & -kTurnSteps;
      Values tile =
          multiplyTile(height, feeds.at(row, zero_), feeds.pitch, 1, matrix.from(zero_, column),
                       vectors, {first, stepsFor(meeting.rows)});
      accumulate(tile, height, scratch_.sums(output, block.row).from(row, column), {});
    });
  }

  const Scratch &scratch_;
  const Share &share_;
  KernelBuilder &b_;
  const ChainSchedule &schedule_;
  const kernel::Chain &chain_;
  Int zero_, one_;
  Place batch_;
  std::optional<Lookahead> lookahead_;
};

} // namespace

void emitPackedShare(const Scratch &scratch, const Share &share) {
  PackedShare(scratch, share).emit();
}

void finishPackedJob(const Scratch &first, Int job, Range others) {
  KernelBuilder &b = first.b;
  const kernel::Chain &chain = first.schedule.chain;
  Range columns = shareOf(b, chain.n, 1, b.task(), b.size(first.schedule.jobs.threads));
  Place batch = unflatten(b, job, chain.batch);
  for (size_t output = 0; output < chain.outputs.size(); ++output)
    if (chain.outputs[output].isSummedDown())
      b.forEach(columns, b.size(1), [&](Int column) {
        b.forEach(others, b.size(1),
                  [&](Int task) { addShare(first, first.of(task, b.size(1)), output, column); });
        finishOutput(first, output, with(batch, column), column, b.size(1));
      });
}

} // namespace nf::cpu
