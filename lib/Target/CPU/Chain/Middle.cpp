#include "Middle.h"

#include "../Combine.h"
#include "../Halves.h"
#include "../Scope.h"
#include "../Transpose.h"
#include "Shortcuts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace nf::cpu {
namespace {

/// One vector of the middle.
struct Cell {
  /// It knows what does not vary along the vector.
  Scope scope;
  Pack pack;
  Int offset; ///< In a sheet.
  /// Null if no lane needs to be left out.
  Value exists;
};
using Cells = MutableArrayRef<Cell>;
/// A walk visits every cell, a few at a time, and carries one vector from each visit to the next.
using Visit = function_ref<Value(Cells, Value)>;
using Walk = function_ref<Value(Value initial, Visit)>;

/// Passes over a NaN in `next`, which the weight will show.
Value larger(KernelBuilder &b, Value running, Value next) {
  return b.select(arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, next, running), next,
                  running);
}

Value shiftFor(KernelBuilder &b, Value largest) {
  Value none = identity(b, ReduceKind::Max, largest.getType());
  return b.select(arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, largest, none),
                  b.zero(largest.getType()), largest);
}

class MiddleEmitter {
public:
  MiddleEmitter(const Scratch &scratch, int64_t lanes)
      : scratch_(scratch), b_(scratch.b), schedule_(scratch.schedule), chain_(schedule_.chain),
        lanes_(lanes), vector_(VectorType::get(lanes, schedule_.word)) {}

  void emit(Walk walk, Int row) {
    if (chain_.weight)
      return emitSoftmax(walk, row);
    walk(b_.zero(vector_), [&](Cells cells, Value nothing) {
      compute(cells);
      for (const Cell &cell : cells)
        storeFeeds(cell);
      return nothing;
    });
  }

private:
  void emitSoftmax(Walk walk, Int row) {
    kernel::WeightOp weight = chain_.weight;
    int64_t weighed = scratch_.layout.sheetOfWeighed;
    Value none = identity(b_, ReduceKind::Max, vector_);
    Value largest = walk(none, [&](Cells cells, Value running) {
      compute(cells);
      for (const Cell &cell : cells) {
        Value value = b_.convert(b_.spread(cell.scope[weight.getValue()], lanes_), schedule_.word);
        if (cell.exists)
          value = b_.select(cell.exists, value, none);
        b_.store(value, inSheet(weighed, cell));
        running = larger(b_, running, value);
      }
      return running;
    });
    largest = ofRows(ReduceKind::Max, largest);
    Value before = b_.load(largest.getType(), scratch_.statistic(Statistic::Largest, row));
    largest = larger(b_, before, largest);
    Real factor(b_, weigh(b_, before, largest));
    b_.store(largest, scratch_.statistic(Statistic::Largest, row));
    b_.store(factor, scratch_.statistic(Statistic::Factor, row));

    Real shift = Real(b_, shiftFor(b_, largest)).spread(lanes_);
    Value total = walk(b_.zero(vector_), [&](Cells cells, Value running) {
      Values weights = exponentials(cells, [&](const Cell &cell) -> Value {
        return Real(b_, b_.load(vector_, inSheet(weighed, cell))) - shift;
      });
      for (auto [cell, result] : llvm::zip(cells, weights)) {
        cell.scope.define(weight, b_.convert(result, weight.getType()));
        if (feedsWeightAlone())
          cell.exists = {};
        running = Real(b_, running) + Real(b_, result);
      }
      compute(cells);
      for (const Cell &cell : cells)
        storeFeeds(cell);
      return running;
    });
    Value totals = scratch_.statistic(Statistic::Total, row);
    b_.store(Real(b_, b_.load(largest.getType(), totals))
                 .times(factor, {b_, ofRows(ReduceKind::Sum, total)}),
             totals);
  }

  bool feedsWeightAlone() const {
    Value value = chain_.outputs.front().feed->getOperand(0);
    if (auto narrowed = value.getDefiningOp<arith::TruncFOp>())
      value = narrowed.getIn();
    return value.getDefiningOp<kernel::WeightOp>() != nullptr;
  }

  /// With few rows, the lanes are all of one row.
  Value ofRows(ReduceKind kind, Value vector) {
    if (!schedule_.hasFewRows)
      return vector;
    for (int64_t half = lanes_ / 2; half > 0; half /= 2) {
      Value low = b_.slice(vector, 0, half), high = b_.slice(vector, half, half);
      vector = kind == ReduceKind::Max ? larger(b_, low, high) : merge(b_, kind, low, high);
    }
    return b_.lane(vector, b_.size(0));
  }

  Value inSheet(int64_t sheet, const Cell &cell) {
    return b_.advance(scratch_.sheet(sheet).first, schedule_.word, cell.offset);
  }

  /// As one wide vector, so that the processor sees the long chains of instructions side by side.
  Values exponentials(Cells cells, function_ref<Value(const Cell &)> exponentOf) {
    Value all = exponential(b_, b_.concatenate(llvm::map_to_vector(cells, exponentOf)));
    Values results;
    for (int64_t index = 0; index < std::ssize(cells); ++index)
      results.push_back(b_.slice(all, index * lanes_, lanes_));
    return results;
  }

  /// As far as the values are known. LLVM drops what goes unused.
  void compute(Cells cells) {
    for (Operation &op : *schedule_.middle.nest().getBody()) {
      if (auto sum = dyn_cast<kernel::SumOp>(op))
        for (Cell &cell : cells)
          cell.scope.define(sum,
                            b_.load(vector_, inSheet(static_cast<int64_t>(sum.getIndex()), cell)));
      if (!cells[0].scope.isReady(&op))
        continue;
      if (isa<math::ExpOp>(op)) {
        Values results =
            exponentials(cells, [&](const Cell &cell) { return cell.scope[op.getOperand(0)]; });
        for (auto [cell, result] : llvm::zip(cells, results))
          cell.scope.define(op.getResult(0), result);
      } else {
        for (Cell &cell : cells)
          cell.scope.compute(&op, cell.pack);
      }
    }
  }

  /// As it is stored in a sheet.
  Value feedOf(const Cell &cell, Value feed) {
    auto narrowed = feed.getDefiningOp<arith::TruncFOp>();
    if (schedule_.multiplier == Multiplier::Pairs && narrowed && narrowed.getIn().getType().isF32())
      return narrowFlushingSubnormals(b_, b_.spread(cell.scope[narrowed.getIn()], lanes_));
    Value value = b_.spread(cell.scope[feed], lanes_);
    return schedule_.multiplier == Multiplier::Pairs
               ? value
               : convertFloat(b_, value, chain_.feedType(), schedule_.word);
  }

  void storeFeeds(const Cell &cell) {
    ArrayRef<int64_t> sheets = scratch_.layout.sheetOfFeed;
    for (auto [index, output] : llvm::enumerate(chain_.outputs)) {
      if (llvm::is_contained(sheets.take_front(index), sheets[index]))
        continue;
      Value value = feedOf(cell, output.feed->getOperand(0));
      if (cell.exists)
        value = b_.select(cell.exists, value, b_.zero(value.getType()));
      Type element = cast<VectorType>(value.getType()).getElementType();
      b_.store(value, b_.advance(scratch_.feed(index).first, element, cell.offset));
    }
  }

  const Scratch &scratch_;
  KernelBuilder &b_;
  const ChainSchedule &schedule_;
  const kernel::Chain &chain_;
  int64_t lanes_;
  VectorType vector_;
};

/// `number` in every lane, as wide as a word so that comparisons give masks that fit.
Int inLanes(const Scratch &scratch, Int number, int64_t lanes) {
  KernelBuilder &b = scratch.b;
  Value value = number.value();
  if (!scratch.schedule.word.isF64())
    value = b.createOrFold<arith::TruncIOp>(b.getI32Type(), value);
  return {b, b.spread(value, lanes)};
}

Int laneNumbers(const Scratch &scratch, int lanes) {
  return scratch.b.iota(lanes,
                        scratch.b.getIntegerType(scratch.schedule.word.getIntOrFloatBitWidth()));
}

/// How many of the meeting's columns its first row has. If none, no fewer than minus its rows.
Int columnsOfFirstRow(const Scratch &scratch, const Meeting &meeting) {
  const std::optional<Size> &diagonal = scratch.schedule.diagonal;
  if (!diagonal)
    return meeting.columns;
  Int row = meeting.first[meeting.first.size() - 2];
  return (row + scratch.b.size(*diagonal + 1) - meeting.first.back())
      .min(meeting.columns)
      .max(scratch.b.size(0) - meeting.rows);
}

/// Visits the cells of `columns`, which are `length` apart, `together` at a time while that fits.
Value visitCells(KernelBuilder &b, Int columns, int64_t length, int64_t together,
                 function_ref<Cell(Int column)> cellAt, Value running, Visit visit) {
  Int first = b.size(0);
  for (int64_t count :
       llvm::SmallSetVector<int64_t, 2>(llvm::from_range, ArrayRef<int64_t>{together, 1})) {
    Int end = columns & -(count * length);
    running = b.loop({first, end}, b.size(count * length), running, [&](Int column, Values before) {
      std::vector<Cell> cells;
      for (int64_t index = 0; index < count; ++index)
        cells.push_back(cellAt(column + index * length));
      return Values{visit(cells, before[0])};
    })[0];
    first = end;
  }
  return running;
}

/// Copies what `load` reads to the stack, with a row for each column.
Matrix stage(const Scratch &scratch, kernel::LoadOp load, const Meeting &meeting) {
  KernelBuilder &b = scratch.b;
  const ChainSchedule &schedule = scratch.schedule;
  Type element = carrierOf(load.getType());
  int lanes = schedule.lanes;
  Matrix rows{&b, b.allocate(element, lanes * schedule.blockColumns), element,
              schedule.blockColumns};
  Matrix columns{&b, b.allocate(element, scratch.layout.sheetWords), element, schedule.panelRows};
  b.forEach(b.size(schedule.panelRows), lanes, [&](Int first) {
    b.forEach(b.size(lanes), 1, [&](Int member) {
      Place place = meeting.first;
      Int &row = place[place.size() - 2];
      row = row + (first + member).min(meeting.rows - 1);
      Value start = pointerTo(b, load, load.getBuffer(), place);
      const Size &stride = load.getStrides().back();
      auto copy = [&](Int column, Int count) {
        Pack pack{{}, column, lanes, count};
        Value from = b.advance(start, element, column * b.size(stride));
        b.store(Access(b, from, element, stride, pack).load(), rows.at(member, column));
      };
      Int split = meeting.columns & -lanes;
      b.forEach(split, lanes, [&](Int column) { copy(column, b.size(lanes)); });
      b.when(split < meeting.columns, [&] { copy(split, meeting.columns - split); });
    });
    b.forEach(meeting.columns, lanes, [&](Int column) {
      Values square;
      for (int64_t member = 0; member < lanes; ++member)
        square.push_back(b.load(VectorType::get(lanes, element), rows.at(b.size(member), column)));
      square = transpose(b, square);
      for (int64_t member = 0; member < lanes; ++member)
        b.store(square[member], columns.from(column, first).at(member, 0));
    });
  });
  return columns;
}

} // namespace

Value weigh(KernelBuilder &b, Value value, Value largest) {
  return math::ExpOp::create(b, Value(Real(b, value) - Real(b, shiftFor(b, largest))));
}

void clearStatistics(const Scratch &scratch, Int first, int64_t rows) {
  if (!scratch.schedule.chain.weight)
    return;
  KernelBuilder &b = scratch.b;
  Type type = VectorType::get(rows, scratch.schedule.word);
  b.store(identity(b, ReduceKind::Max, type), scratch.statistic(Statistic::Largest, first));
  b.store(b.zero(type), scratch.statistic(Statistic::Total, first));
}

void runMiddleOfPanel(const Scratch &scratch, const Meeting &meeting) {
  KernelBuilder &b = scratch.b;
  const ChainSchedule &schedule = scratch.schedule;
  auto lanes = static_cast<int>(schedule.panelRows);
  Pack first{meeting.first, b.size(0), lanes, meeting.rows};
  Scope ofRows(b, schedule.middle);
  ofRows.computeRows(first);
  auto staged = llvm::map_to_vector(
      schedule.staged, [&](kernel::LoadOp load) { return stage(scratch, load, meeting); });

  // Rows past the end matter only to what is summed down.
  std::optional<Int> ends;
  Int members = laneNumbers(scratch, lanes);
  if (schedule.diagonal || schedule.sumsDown())
    ends = b.select(members < inLanes(scratch, meeting.rows, lanes),
                    members + inLanes(scratch, columnsOfFirstRow(scratch, meeting), lanes),
                    members.like(0));
  auto cellAt = [&](Int column) {
    Cell cell{ofRows, first, column * lanes};
    cell.pack.place.back() = meeting.first.back() + column;
    cell.scope.computeRun(cell.pack.place);
    for (auto [load, copy] : llvm::zip(schedule.staged, staged))
      cell.scope.define(load->getResult(0),
                        b.load(VectorType::get(lanes, copy.word), copy.at(column, b.size(0))));
    if (ends)
      cell.exists = inLanes(scratch, column, lanes) < *ends;
    return cell;
  };
  auto walk = [&](Value initial, Visit visit) {
    return visitCells(b, meeting.columns, 1, schedule.cellsTogether, cellAt, initial, visit);
  };
  MiddleEmitter(scratch, lanes).emit(walk, meeting.row);
}

void runMiddleOfRow(const Scratch &scratch, const Meeting &meeting) {
  KernelBuilder &b = scratch.b;
  const ChainSchedule &schedule = scratch.schedule;
  int lanes = schedule.lanes;
  Scope ofRow(b, schedule.middle);
  ofRow.computeRun(meeting.first);
  Int end = columnsOfFirstRow(scratch, meeting);
  auto cellOf = [&](Int column, Int count) {
    Cell cell{
        ofRow, {meeting.first, column, lanes, count}, meeting.row * schedule.blockColumns + column};
    cell.pack.place.back() = meeting.first.back() + column;
    if (schedule.diagonal || !cell.pack.isFull())
      cell.exists = laneNumbers(scratch, lanes) < inLanes(scratch, end - column, lanes);
    return cell;
  };
  auto walk = [&](Value initial, Visit visit) {
    auto whole = [&](Int column) { return cellOf(column, b.size(lanes)); };
    Value running =
        visitCells(b, meeting.columns, lanes, schedule.cellsTogether, whole, initial, visit);
    Int split = meeting.columns & -lanes;
    auto visitLast = [&] {
      Cell last = cellOf(split, meeting.columns - split);
      return Values{visit(last, running)};
    };
    return b.branch(split < meeting.columns, visitLast, [&] { return Values{running}; })[0];
  };
  MiddleEmitter(scratch, lanes).emit(walk, meeting.row);
}

} // namespace nf::cpu
