// A few rows, as in decoding, meet matrices that are read once, in place.
#include "../Product/FewRows.h"
#include "Methods.h"
#include "Middle.h"
#include "Outputs.h"
#include "Tiles.h"
#include "Vectors.h"

using namespace mlir;

namespace nf::cpu {
namespace {

constexpr int64_t kColumnsAhead = 16;

class FewRowsJob {
public:
  FewRowsJob(const Scratch &scratch, Int job)
      : scratch_(scratch), b_(scratch.b), schedule_(scratch.schedule), chain_(schedule_.chain),
        zero_(b_.size(0)), one_(b_.size(1)) {
    Int panels = b_.size(max(schedule_.panelCount(), 1));
    batch_ = unflatten(b_, job / panels, chain_.batch);
    firstRow_ = job % panels * schedule_.panelRows;
    Size all = chain_.groupCount() * chain_.m;
    rows_ = schedule_.panelCount() == 1
                ? b_.size(all)
                : (b_.size(all) - firstRow_).min(b_.size(schedule_.panelRows));
  }

  void emitShare(const Share &share) {
    begin();
    int64_t length = schedule_.blockColumns;
    Int end = (share.parts.end * length).min(b_.size(schedule_.columns));
    b_.forEach({share.parts.begin * length, end}, b_.size(length),
               [&](Int first) { meet(first, (end - first).min(b_.size(length))); });
    b_.when(share.isWhole, [&] { finish(); });
  }

  void addShares(Range others) {
    b_.forEach(others, one_, [&](Int task) {
      b_.forEach(rows_, 1, [&](Int row) {
        for (size_t output = 0; output < chain_.outputs.size(); ++output)
          addShare(scratch_, scratch_.of(task, one_), output, row);
      });
    });
  }

  void finish() {
    b_.forEach(rows_, 1, [&](Int row) {
      for (size_t output = 0; output < chain_.outputs.size(); ++output)
        finishOutput(scratch_, output, placeOf(row), row, one_);
    });
  }

private:
  Place placeOf(Int row) {
    Place place = batch_;
    llvm::append_range(place, unflatten(b_, firstRow_ + row,
                                        schedule_.middle.rowAxes().drop_front(batch_.size())));
    return place;
  }
  Place placeOf(Int row, Int column) {
    Place place = placeOf(row);
    place.push_back(column);
    return place;
  }

  void begin() {
    Int padded = rows_.roundUp(schedule_.scoreRows);
    for (const ScratchLayout::Packed &entry : scratch_.layout.packed) {
      Matrix to = scratch_.packed(entry, zero_);
      b_.forEach(rows_, 1, [&](Int row) {
        Vectors(b_, schedule_, entry.matrix, placeOf(row), one_)
            .pack(entry.form, to.from(row, zero_), 1);
      });
      clearRows(to, {rows_, padded}, schedule_.lanes);
    }
    for (size_t output = 0; output < chain_.outputs.size(); ++output)
      clearRows(scratch_.sums(output, zero_), {zero_, padded}, schedule_.lanes);
    clearStatistics(scratch_, zero_, schedule_.panelRows);
  }

  void meet(Int first, Int count) {
    auto vectorsOf = [&](kernel::MatrixOp matrix) {
      return Vectors(b_, schedule_, matrix, placeOf(zero_, first), count);
    };
    for (auto [index, score] : llvm::enumerate(chain_.scores))
      multiplyScore(scratch_.packed(score.alongRows, Form::Plain, zero_),
                    vectorsOf(score.alongColumns), widthOf(score.alongRows), count,
                    scratch_.sheet(static_cast<int64_t>(index)));
    b_.forEach(rows_, 1,
               [&](Int row) { runMiddleOfRow(scratch_, {placeOf(row, first), row, one_, count}); });
    for (auto [index, output] : llvm::enumerate(chain_.outputs))
      sumAcross(index, vectorsOf(output.matrix), count);
  }

  /// A tile has as many dot products as a vector has lanes, which are then added up together.
  void multiplyScore(const Matrix &rows, const Vectors &columns, int64_t width, Int count,
                     const Matrix &sheet) {
    int64_t height = schedule_.scoreRows, across = schedule_.scoreColumns, lanes = schedule_.lanes;
    b_.forEach(count, across, [&](Int column) {
      Values starts;
      for (int64_t index = 0; index < across; ++index)
        starts.push_back(columns.start(column + index));
      b_.forEach(rows_, height, [&](Int row) {
        auto addProducts = [&](Int at, int64_t elements, Values sums) {
          for (int64_t index = 0; index < across; ++index) {
            columns.prefetch(starts[index], at, kColumnsAhead);
            Value words = columns.words(starts[index], at, elements);
            for (int64_t member = 0; member < height; ++member) {
              Value &sum = sums[member * across + index];
              sum = b_.multiplyAdd(b_.load(scratch_.vectorType(), rows.at(row + member, at)), words,
                                   sum);
            }
          }
          return sums;
        };
        Int whole = b_.size(width / lanes * lanes);
        Values sums = b_.loop(
            {zero_, whole}, b_.size(lanes), Values(lanes, b_.zero(scratch_.vectorType())),
            [&](Int at, Values running) { return addProducts(at, lanes, std::move(running)); });
        if (width % lanes != 0)
          sums = addProducts(whole, width % lanes, sums);
        Value dots = sumEach(b_, sums, lanes);
        for (int64_t member = 0; member < height; ++member)
          b_.store(b_.slice(dots, member * across, across), sheet.at(row + member, column));
      });
    });
  }

  void sumAcross(size_t output, const Vectors &columns, Int count) {
    int64_t height = schedule_.scoreRows, lanes = schedule_.lanes;
    int64_t width = widthOf(chain_.outputs[output].matrix);
    Matrix feeds = scratch_.feed(output);
    forEachPiece(b_, width, vectorsAcross(schedule_, width, height) * lanes,
                 [&](Int first, int64_t elements) {
                   auto vectorAt = [&](Int column, int64_t, int64_t index) {
                     Value start = columns.uncheckedStart(column);
                     columns.prefetch(start, first + index * lanes, kColumnsAhead);
                     return columns.words(start, first + index * lanes,
                                          std::min(lanes, elements - index * lanes));
                   };
                   b_.forEach(rows_, height, [&](Int row) {
                     Values tile = multiply(b_, schedule_,
                                            {height,
                                             llvm::divideCeilSigned(elements, lanes),
                                             feeds.at(row, zero_),
                                             feeds.pitch,
                                             1,
                                             vectorAt,
                                             {zero_, count}});
                     accumulate(tile, height, scratch_.sums(output, row).from(zero_, first),
                                chain_.weight ? scratch_.statistic(Statistic::Factor, row)
                                              : Value());
                   });
                 });
  }

  const Scratch &scratch_;
  KernelBuilder &b_;
  const ChainSchedule &schedule_;
  const kernel::Chain &chain_;
  Int zero_, one_;
  Place batch_;
  /// Counted over the groups and M.
  Int firstRow_, rows_;
};

} // namespace

void emitFewRowsShare(const Scratch &scratch, const Share &share) {
  FewRowsJob(scratch, share.job).emitShare(share);
}

void finishFewRowsJob(const Scratch &first, Int job, Range others) {
  FewRowsJob shared(first, job);
  shared.addShares(others);
  shared.finish();
}

} // namespace nf::cpu
