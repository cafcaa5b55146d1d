// A reshape that merges axes needs a division to index through, which ends fusion. Instead, every
// axis is cut into the factors that any reshape gives it: `[N, C, H] -> [N, G, C/G * H]` has both
// sides as `[N, G, C/G, H]`. What is left of the reshape lies on the arguments and results.
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;

namespace nf {
namespace {

constexpr size_t kMaxFactors = 8;

bool isWhole(SliceOp op, size_t axis) {
  return op.getStarts()[axis] == 0 && op.getSteps()[axis] == 1 &&
         shapeOf(op)[axis] == shapeOf(op.getInput())[axis];
}

bool isWhole(InsertOp op, size_t axis) {
  return op.getStarts()[axis] == 0 && shapeOf(op)[axis] == shapeOf(op.getInput())[axis];
}

/// Whether indices name the places along `axis`, or a scan steps along it.
bool isOwnAxis(Operation *op, size_t axis) {
  return isa<GatherOp, ScatterOp, ScanOp>(op) &&
         op->getAttrOfType<IntegerAttr>("axis").getValue() == axis;
}

/// Writes `x[1::2]` as `reshape(x, (-1, 2))[:, 1]`, where the step divides the axis.
/// Gives whether it did.
bool exposeSteps(RewriterBase &rewriter, SliceOp op) {
  Shape split, sliced, starts;
  SmallVector<int64_t> steps;
  for (auto [size, count, start, step] :
       llvm::zip_equal(shapeOf(op.getInput()), shapeOf(op), op.getStarts(), op.getSteps())) {
    bool divides = step > 1 && size == count * step && start.constant().value_or(step) < step;
    split.append(divides ? Shape{count, step} : Shape{size});
    sliced.append(divides ? Shape{count, 1} : Shape{count});
    starts.append(divides ? Shape{0, start} : Shape{start});
    steps.append(divides ? 2 : 1, divides ? 1 : step);
  }
  if (steps.size() == op.getSteps().size())
    return false;
  rewriter.setInsertionPoint(op);
  Expr x = Expr(rewriter, unnamed(op.getLoc()), op.getInput()).reshape(split);
  replaceKeepingName(rewriter, op, x.slice(sliced, starts, steps).reshape(shapeOf(op)));
  return true;
}

/// The factors of every axis. Axes that run together in some op have the same.
class Factors {
public:
  Factors(func::FuncOp function, SizeFacts &facts) : facts_(facts) {
    for (Value argument : function.getArguments())
      number(argument);
    for (Operation &op : function.front().without_terminator()) {
      number(op.getResult(0));
      if (!isa<ReshapeOp>(op))
        for (OpOperand &operand : op.getOpOperands())
          link(operand);
      if (auto dot = dyn_cast<DotOp>(op))
        for (int64_t axis : dot.getAxes())
          classes_.join(idOf(dot.getLhs(), axis), idOf(dot.getRhs(), axis));
      if (isChained(&op) || isa<TriangleOp>(op))
        for (Value value : llvm::concat<Value>(op.getOperands(), op.getResults()))
          for (size_t axis = 0; axis < shapeOf(value).size(); ++axis)
            uncuttable_.insert(idOf(value, axis));
    }
    for (unsigned axis : std::exchange(uncuttable_, {}))
      uncuttable_.insert(classes_.findLeader(axis));

    auto reshapes = llvm::to_vector(function.getOps<ReshapeOp>());
    for (bool hasChanged = true; hasChanged;) {
      hasChanged = false;
      for (ReshapeOp op : reshapes)
        while (refineOnce(op))
          hasChanged = true;
    }
  }

  bool areAllWhole() const { return factors_.empty(); }
  Shape of(Value value, size_t axis) const {
    return factors_.lookup_or(classOf(value, axis), Shape{shapeOf(value)[axis]});
  }

private:
  /// One factor of one axis.
  struct Place {
    Value value;
    size_t axis, position;
    Size size;
  };
  using Places = SmallVector<Place, 4>;

  void number(Value value) {
    first_[value] = count_;
    classes_.grow(count_ += shapeOf(value).size());
  }
  unsigned idOf(Value value, size_t axis) const { return first_.at(value) + axis; }
  unsigned classOf(Value value, size_t axis) const {
    return classes_.findLeader(idOf(value, axis));
  }

  void link(OpOperand &operand) {
    Operation *op = operand.getOwner();
    Value input = operand.get(), result = op->getResult(0);
    auto transpose = dyn_cast<TransposeOp>(op);
    auto slice = dyn_cast<SliceOp>(op);
    auto insert = dyn_cast<InsertOp>(op);
    for (size_t to = 0; to < shapeOf(input).size(); ++to) {
      size_t from = transpose ? transpose.getAxes()[to] : to;
      bool isCut = (slice && !isWhole(slice, to)) || (insert && !isWhole(insert, to));
      if (isOwnAxis(op, to)) {
        uncuttable_.insert_range(std::array{idOf(input, from), idOf(result, to)});
        continue;
      }
      if (isCut)
        uncuttable_.insert(idOf(input, from));
      if ((!isCut || (insert && input == insert.getBase())) && shapeOf(input)[from] != 1 &&
          shapeOf(result)[to] != 1)
        classes_.join(idOf(input, from), idOf(result, to));
    }
  }

  Places placesOf(Value value) const {
    Places places;
    for (size_t axis = 0; axis < shapeOf(value).size(); ++axis)
      for (auto [position, size] : llvm::enumerate(of(value, axis)))
        places.push_back({value, axis, position, size});
    return places;
  }

  static Shape sizesOf(ArrayRef<Place> places) {
    return Shape(llvm::map_range(places, std::mem_fn(&Place::size)));
  }

  bool refineOnce(ReshapeOp op) {
    Places from = placesOf(op.getInput()), to = placesOf(op);
    auto pick = [](const Places &places, ArrayRef<int64_t> axes) {
      return Places(llvm::map_range(axes, [&](int64_t axis) { return places[axis]; }));
    };
    return llvm::any_of(matchAxes(sizesOf(from), sizesOf(to)), [&](const AxisGroup &group) {
      Places a = pick(from, group.from), b = pick(to, group.to);
      return refineToward(a, b) || refineToward(b, a);
    });
  }

  /// Cuts one of `own` so that it starts or ends as `other` does.
  bool refineToward(const Places &own, const Places &other) {
    if (own.empty() || other.size() < 2)
      return false;
    if (own.size() == 1)
      return cut(own.front(), sizesOf(other));
    if (std::optional<Size> rest = quotient(own.front().size, other.front().size))
      return cut(own.front(), {other.front().size, *rest});
    if (std::optional<Size> rest = quotient(own.back().size, other.back().size))
      return cut(own.back(), {*rest, other.back().size});
    return false;
  }

  std::optional<Size> quotient(const Size &whole, const Size &part) {
    if (part == 0 || whole == part)
      return std::nullopt;
    if (std::optional<Size> exact = whole.exactDiv(part))
      return exact;
    if (whole.asSymbol() && part.constant() && facts_.areMultiples({&whole, 1}, *part.constant()))
      return floorDiv(whole, part);
    return std::nullopt;
  }

  bool cut(const Place &place, const Shape &parts) {
    unsigned axis = classOf(place.value, place.axis);
    Shape factors = of(place.value, place.axis);
    // Beside an axis of size 0, a reshape's other sizes need not match.
    if (uncuttable_.contains(axis) || factors.size() + parts.size() > kMaxFactors + 1 ||
        !facts_.areEqual(place.size, product(parts)))
      return false;
    factors.insert(factors.erase(factors.begin() + place.position), parts.begin(), parts.end());
    factors_[axis] = std::move(factors);
    return true;
  }

  SizeFacts &facts_;
  DenseMap<Value, unsigned> first_;
  unsigned count_ = 0;
  llvm::IntEqClasses classes_;
  /// The axes that a slice or an insertion takes part of, and those of chains.
  DenseSet<unsigned> uncuttable_;
  DenseMap<unsigned, Shape> factors_;
};

/// Builds each op again on the factors. An axis of size 1 becomes as many as its partners have.
class Refiner {
public:
  Refiner(func::FuncOp function, const Factors &factors)
      : function_(function), factors_(factors), builder_(function.front().getTerminator()) {}

  void run() {
    auto ops = llvm::to_vector(llvm::make_pointer_range(function_.front().without_terminator()));
    for (Value argument : function_.getArguments())
      define(argument, argument, countsOf(argument));
    for (Operation *op : ops)
      rebuild(op);
    for (OpOperand &returned : function_.front().getTerminator()->getOpOperands())
      returned.set(reshaped(refined_[returned.get()].value, shapeOf(returned.get())));
  }

private:
  /// By axis: how many it becomes.
  using Counts = SmallVector<size_t>;
  struct Refined {
    Value value;
    Counts counts;
  };

  Value reshaped(Value value, ArrayRef<Size> shape) {
    return Expr(builder_, unnamed(value.getLoc()), value).reshape(shape);
  }

  Counts countsOf(Value value) const {
    return llvm::map_to_vector(llvm::seq(shapeOf(value).size()),
                               [&](size_t axis) { return factors_.of(value, axis).size(); });
  }

  /// Where the count is 1, the axis stays whole.
  Shape shapeIn(Value value, const Counts &counts) const {
    Shape shape;
    for (auto [axis, size] : llvm::enumerate(shapeOf(value)))
      shape.append(size == 1 || counts[axis] == 1 ? Shape(counts[axis], size)
                                                  : factors_.of(value, axis));
    return shape;
  }

  void define(Value old, Value made, Counts counts) {
    for (auto [count, own] : llvm::zip_equal(counts, countsOf(old)))
      count = std::max(count, own);
    refined_[old] = {reshaped(made, shapeIn(old, counts)), counts};
  }

  /// The counts that all of an op's operands can take.
  Counts commonCounts(Operation *op) {
    bool mayCut = isa<SliceOp, TransposeOp>(op);
    Counts counts = mayCut ? countsOf(op->getOperand(0)) : countsOf(op->getResult(0));
    if (mayCut || isa<InsertOp>(op))
      return counts;
    for (auto [axis, count] : llvm::enumerate(counts))
      for (Value operand : op->getOperands())
        if (!shapeOf(operand).empty() && shapeOf(op->getResult(0))[axis] == 1 &&
            !isOwnAxis(op, axis))
          count = std::max(count, refined_[operand].counts[axis]);
    return counts;
  }

  void rebuild(Operation *op) {
    Value result = op->getResult(0);
    if (isa<ReshapeOp>(op))
      return define(result, refined_[op->getOperand(0)].value, countsOf(result));

    Counts counts = commonCounts(op);
    IRMapping operands;
    for (Value operand : op->getOperands())
      operands.map(operand, reshaped(refined_[operand].value, shapeIn(operand, counts)));
    Operation *made = builder_.clone(*op, operands);
    if (auto reduce = dyn_cast<ReduceOp>(made))
      reduce.setAxes(axesIn(reduce.getAxes(), counts));
    if (auto dot = dyn_cast<DotOp>(made))
      dot.setAxes(axesIn(dot.getAxes(), counts));
    if (auto axis = made->getAttrOfType<IntegerAttr>("axis"))
      made->setAttr("axis", builder_.getI64IntegerAttr(axesIn(axis.getInt(), counts).front()));
    if (auto insert = dyn_cast<InsertOp>(made))
      insert.setStarts(repeated(insert.getStarts(), counts));
    if (auto slice = dyn_cast<SliceOp>(made)) {
      slice.setStarts(repeated(slice.getStarts(), counts));
      slice.setSteps(repeated(slice.getSteps(), counts));
    }
    if (auto transpose = dyn_cast<TransposeOp>(made)) {
      SmallVector<int64_t> axes = axesIn(transpose.getAxes(), counts);
      counts = llvm::map_to_vector(transpose.getAxes(), [&](int64_t axis) { return counts[axis]; });
      transpose.setAxes(axes);
    }
    made->getResult(0).setType(typeOf(result).withShape(shapeIn(result, counts)));
    define(result, made->getResult(0), counts);
  }

  static SmallVector<int64_t> axesIn(ArrayRef<int64_t> axes, const Counts &counts) {
    SmallVector<int64_t> refined;
    for (int64_t axis : axes) {
      size_t first = llvm::sum_of(ArrayRef(counts).take_front(axis));
      llvm::append_range(refined, llvm::seq(first, first + counts[axis]));
    }
    return refined;
  }

  template <typename T>
  static SmallVector<T, 4> repeated(ArrayRef<T> values, const Counts &counts) {
    SmallVector<T, 4> refined;
    for (auto [value, count] : llvm::zip_equal(values, counts))
      refined.append(count, value);
    return refined;
  }

  func::FuncOp function_;
  const Factors &factors_;
  OpBuilder builder_;
  DenseMap<Value, Refined> refined_;
};

struct RefineAxesPass : PrimitivePass<RefineAxesPass> {
  static constexpr StringLiteral kName = "nf-refine-axes";
  static constexpr StringLiteral kSummary = "Cut axes into factors, so that no reshape ends fusion";

  explicit RefineAxesPass(SizeFacts *facts) : PrimitivePass(facts) {}

  void rewrite(func::FuncOp function) {
    IRRewriter rewriter(&getContext());
    bool changed = false;
    for (SliceOp op : llvm::to_vector(function.getOps<SliceOp>()))
      changed |= exposeSteps(rewriter, op);
    if (changed)
      tidy(function);
    Factors factors(function, facts());
    if (factors.areAllWhole())
      return;
    Refiner(function, factors).run();
    tidy(function);
  }
};

} // namespace

std::unique_ptr<Pass> createRefineAxesPass(SizeFacts *facts) {
  return std::make_unique<RefineAxesPass>(facts);
}

} // namespace nf
