#include "Middle.h"

#include "../Product/Multiplier.h"
#include "Softmax.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace nf::ptx {

Middle::Middle(KernelBuilder &b, const kernel::Chain &chain, const Role &role, const Course &course,
               const Cores &cores, Values staged, bool isExact)
    : b_(b), chain_(chain), role_(role), course_(course), cores_(cores), staged_(std::move(staged)),
      isExact_(isExact), analysis_(chain.middle) {
  Scope uniform(b, analysis_, scalars_);
  for (Coordinate line : cores.held) {
    Index index = course.indexOf(line.base + line.shift);
    lines_.push_back({index, course.reachOf(index), uniform});
    lines_.back().scope.computePack(role.middle.steady, {{.index = index}});
  }
}

Value Middle::slotOf(size_t load, Int turn, Coordinate held, Coordinate streamed) const {
  Type type = role_.middle.staged[load].type();
  if (!role_.middle.staged[load].isTile) {
    Int first = turn % role_.stages * role_.step() + streamed.base;
    return b_.advance(b_.advance(staged_[load], type, first), type, streamed.shift);
  }
  int rows = role_.heldLines(), columns = role_.step();
  if (role_.isDown) {
    std::swap(rows, columns);
    std::swap(held, streamed);
  }
  return OperandTile(b_, bytesOf(type), rows, columns * bytesOf(type), role_.stages, staged_[load])
      .inSlot(turn)
      .at(0, held, streamed);
}

void Middle::stage(const Course::Step &step, Int turn, const Gang &gang) const {
  for (auto [index, load] : llvm::enumerate(role_.middle.staged))
    if (load.isTile)
      stageTile(index, step, turn, gang);
  if (llvm::all_of(role_.middle.staged, std::mem_fn(&StagedLoad::isTile)))
    return;
  b_.when(gang.thread < role_.step(), [&] {
    Pack place = course_.placeOf(lines_.front().index, step, {gang.thread}, /*isWhole=*/false);
    for (auto [index, load] : llvm::enumerate(role_.middle.staged))
      if (!load.isTile)
        b_.copyAsync(slotOf(index, turn, {}, {gang.thread}),
                     Access(b_, load.op, scalars_).pointer(place), bytesOf(load.type()),
                     /*mask=*/{});
  });
}

void Middle::stageTile(size_t load, const Course::Step &step, Int turn, const Gang &gang) const {
  const StagedLoad &own = role_.middle.staged[load];
  int lanes = kAccessBytes / bytesOf(own.type());
  int perRow = (role_.isDown ? role_.heldLines() : role_.step()) / lanes;
  auto copyPack = [&](Int pack, const Values &) {
    Int row = pack / perRow, column = pack % perRow * lanes;
    Int held = role_.isDown ? column : row, streamed = role_.isDown ? row : column;
    // A pack beyond the last stands for the last.
    Int inside = column.min((role_.isDown ? course_.held : step.lines).count - lanes);
    Pack place = course_.placeOf(course_.indexOf(role_.isDown ? inside : row), step,
                                 {role_.isDown ? row : inside}, /*isWhole=*/false);
    b_.copyAsync(slotOf(load, turn, {held}, {streamed}),
                 Access(b_, own.op, scalars_).pointer(place), kAccessBytes, /*mask=*/{});
    return Values();
  };
  b_.loop(gang.thread, turn.like(role_.heldLines() * role_.step() / lanes), turn.like(gang.threads),
          {}, copyPack);
}

Middle::Elements::Elements(const Middle &middle, const Course::Step &step, Int turn, bool isWhole)
    : middle_(middle), b_(middle.b_), step_(step), turn_(turn), isWhole_(isWhole) {
  for (const Line &line : middle.lines_) {
    std::vector<Element> &own = elements_.emplace_back();
    for (Coordinate streamed : middle.cores_.streamed)
      own.push_back({middle.course_.placeOf(line.index, step, streamed, isWhole), line.scope});
  }
  for (Operation *load : middle.role_.middle.early) {
    bool differs = movesAlongHeld(load, middle.chain_, middle.role_.isDown);
    Value result = load->getResult(0);
    for (std::vector<Element> &own : elements_) {
      for (auto [element, first] : llvm::zip_equal(own, elements_.front())) {
        if (differs || &element == &first)
          element.scope.computePack(load, element.place);
        else
          element.scope.define(result, first.scope[result]);
      }
    }
  }
}

void Middle::Elements::readStaged() {
  ArrayRef<Coordinate> streamed = middle_.cores_.streamed;
  bool hasPairs = streamed.size() > 1 && streamed[1].shift == 1;
  for (auto [index, load] : llvm::enumerate(middle_.role_.middle.staged)) {
    int run = hasPairs && !(load.isTile && middle_.role_.isDown) ? 2 : 1;
    Grid grid;
    for (Coordinate held : ArrayRef(middle_.cores_.held).take_front(load.isTile ? SIZE_MAX : 1)) {
      Values &numbers = grid.emplace_back();
      for (size_t first = 0; first < streamed.size(); first += run) {
        Value pack =
            b_.load(lanesOf(load.type(), run), middle_.slotOf(index, turn_, held, streamed[first]));
        for (int lane = 0; lane < run; ++lane)
          numbers.push_back(b_.lane(pack, lane));
      }
    }
    define(load.op->getResult(0), load.isTile ? grid : Grid(elements_.size(), grid.front()));
  }
}

void Middle::Elements::defineScores(ArrayRef<Grid> scores) {
  readStaged();
  for (kernel::SumOp sum : middle_.analysis_.nest().getOps<kernel::SumOp>())
    for (auto [score, grid] : llvm::zip_equal(middle_.role_.scores, scores))
      if (score.index == sum.getIndex())
        define(sum, grid);
}

void Middle::Elements::define(Value value, const Grid &grid) {
  for (auto [own, numbers] : llvm::zip_equal(elements_, grid))
    for (auto [element, number] : llvm::zip_equal(own, numbers))
      element.scope.define(value, number);
}

void Middle::Elements::compute(ArrayRef<Operation *> ops) {
  // By streamed line, which is the order in which the next product takes them.
  for (size_t streamed = 0; streamed < elements_.front().size(); ++streamed) {
    for (std::vector<Element> &own : elements_) {
      auto &[place, scope] = own[streamed];
      for (Operation *op : ops) {
        if (auto exp = dyn_cast<math::ExpOp>(op); exp && !middle_.isExact_)
          scope.define(exp, quickExp(b_, scope[exp.getOperand()]));
        else
          scope.computePack(op, place);
      }
    }
  }
}

Grid Middle::Elements::gridOf(Value value) const {
  Grid grid;
  for (const std::vector<Element> &own : elements_)
    grid.push_back(
        llvm::map_to_vector(own, [&](const Element &element) { return element.scope[value]; }));
  return grid;
}

void Middle::Elements::maskOff(Grid &grid, ReduceKind kind) const {
  if (isWhole_)
    return;
  ArrayRef<Coordinate> streamed = middle_.cores_.streamed;
  Int first = step_.lines.first + streamed.front().base;
  Value identity = b_.identity(kind, grid.front().front().getType());
  for (auto [line, own] : llvm::zip_equal(middle_.lines_, grid)) {
    auto [begin, end] = line.reach;
    for (auto [at, value] : llvm::zip_equal(streamed, own)) {
      Value exists = b_.both(first.like(at.shift) < end - first,
                             begin ? begin - first < at.shift + 1 : Value());
      value = b_.select(exists, value, identity);
    }
  }
}

Grid Middle::Elements::exponents(Value value) {
  compute(middle_.role_.middle.beforeWeight);
  Grid grid = gridOf(value);
  maskOff(grid, ReduceKind::Max);
  return grid;
}

SmallVector<Grid> Middle::Elements::feeds() {
  const kernel::Chain &chain = middle_.chain_;
  compute(middle_.role_.middle.rest);
  Type type = sumTypeOf(chain.feedType());
  SmallVector<Grid> grids;
  for (const Role::Output &output : middle_.role_.outputs) {
    // The cores round, two numbers to an instruction.
    Value feed = chain.outputs[output.index].feed->getOperand(0);
    if (auto round = feed.getDefiningOp<arith::TruncFOp>();
        round && round.getIn().getType() == type)
      feed = round.getIn();
    Grid &grid = grids.emplace_back(gridOf(feed));
    if (feed.getType() != type)
      refill(grid, llvm::map_to_vector(flatten(grid), [&](Value narrow) -> Value {
               return arith::ExtFOp::create(b_, type, narrow);
             }));
    if (!feed.getDefiningOp<kernel::WeightOp>())
      maskOff(grid, ReduceKind::Sum);
  }
  return grids;
}

} // namespace nf::ptx
