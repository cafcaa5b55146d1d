// An axis that slices and concats only ever cut into a few equal parts, as a rotary embedding or a
// gated unit does, is handled as those parts side by side. All work then loops over the size of one
// part, so it fuses, and no load needs a mask.
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/MapVector.h"

#include <numeric>

using namespace mlir;

namespace nf {
namespace {

constexpr int64_t kMaxParts = 4;
/// Each family can multiply the number of ops.
constexpr int kMaxFamilies = 4;

using Axis = std::pair<Value, int64_t>;

/// Axes that run together or are cut from one another; at most one of each value.
struct Family {
  DenseMap<Value, int64_t> axes;
  Size part;

  int64_t partsIn(const Size &size) const { return *size.exactDiv(part)->constant(); }
};

/// Where a slice or an insertion starts along `axis`, if it takes less than all of it.
std::optional<Size> cutAlong(Operation *op, int64_t axis) {
  auto slice = dyn_cast<SliceOp>(op);
  auto insert = dyn_cast<InsertOp>(op);
  if (!slice && !insert)
    return std::nullopt;
  const Size &start = (slice ? slice.getStarts() : insert.getStarts())[axis];
  bool isWhole = start == 0 && shapeOf(op->getOperand(0))[axis] == shapeOf(op->getResult(0))[axis];
  return isWhole ? std::nullopt : std::optional(start);
}

/// The axis of `operand` that runs along `axis` of its op's result.
std::optional<int64_t> axisBehind(OpOperand &operand, int64_t axis) {
  Operation *op = operand.getOwner();
  ArrayRef<Size> from = shapeOf(operand.get()), to = shapeOf(op->getResult(0));
  if (isa<ReshapeOp>(op)) {
    for (const AxisGroup &group : matchAxes(from, to))
      if (group.from.size() == 1 && ArrayRef(group.to) == ArrayRef(axis) &&
          from[group.from[0]] == to[axis])
        return group.from[0];
    return std::nullopt;
  }
  if (cutAlong(op, axis))
    return axis;
  bool mixes =
      isa<ScatterOp, ScanOp>(op) && op->getAttrOfType<IntegerAttr>("axis").getInt() == axis;
  if (from.empty() || to[axis] == 1 || mixes)
    return std::nullopt;
  auto transpose = dyn_cast<TransposeOp>(op);
  int64_t behind = transpose ? transpose.getAxes()[axis] : axis;
  return from[behind] == 1 ? std::nullopt : std::optional(behind);
}

std::optional<Size> commonPart(ArrayRef<Size> lengths) {
  int64_t divisor = 0;
  for (const Size &length : lengths)
    divisor = std::gcd(divisor, length.constant().value_or(0));
  Shape candidates(lengths);
  candidates.push_back(divisor);
  for (const Size &part : candidates) {
    auto isFewParts = [&](const Size &length) {
      std::optional<int64_t> count = length.exactDiv(part).value_or(-1).constant();
      return count && *count >= 0 && *count <= kMaxParts;
    };
    if (part != 0 && llvm::all_of(lengths, isFewParts))
      return part;
  }
  return std::nullopt;
}

/// Whether a loop runs over `value`, which is more than a view of memory then.
bool isSwept(Value value) {
  Operation *op = value.getDefiningOp();
  auto ends = [](Operation *user) {
    return isa<ReduceOp, func::ReturnOp>(user) ||
           (isa<ReshapeOp>(user) && llvm::any_of(user->getUsers(), llvm::IsaPred<func::ReturnOp>));
  };
  return (op && (op->hasTrait<trait::Elementwise>() || isa<DotOp, ScanOp>(op))) ||
         llvm::any_of(value.getUsers(), ends);
}

/// Nothing unless the family is cut evenly, and some loop runs over several parts.
std::optional<Family> asFamily(ArrayRef<Axis> members) {
  Family family;
  Shape lengths;
  for (auto [value, axis] : members) {
    Operation *op = value.getDefiningOp();
    auto slice = dyn_cast_if_present<SliceOp>(op);
    if (!family.axes.try_emplace(value, axis).second || (slice && slice.getSteps()[axis] != 1) ||
        shapeOf(value)[axis] == 0 || isa_and_present<WeightOp>(op))
      return std::nullopt;
    lengths.push_back(shapeOf(value)[axis]);
    if (std::optional<Size> start = op ? cutAlong(op, axis) : std::nullopt)
      lengths.push_back(*start);
  }
  std::optional<Size> part = commonPart(lengths);
  if (!part)
    return std::nullopt;
  family.part = *part;
  bool gains = llvm::any_of(members, [&](const Axis &axis) {
    return shapeOf(axis.first)[axis.second] != *part && isSwept(axis.first);
  });
  return gains ? std::optional(family) : std::nullopt;
}

std::optional<Family> findFamily(func::FuncOp function) {
  llvm::EquivalenceClasses<Axis> classes;
  SmallVector<Axis> cuts;
  for (Operation &op : function.front().without_terminator()) {
    Value result = op.getResult(0);
    if (isChained(&op))
      continue;
    if (auto dot = dyn_cast<DotOp>(op))
      for (int64_t axis : dot.getAxes())
        classes.unionSets({dot.getLhs(), axis}, {dot.getRhs(), axis});
    for (OpOperand &operand : op.getOpOperands()) {
      for (int64_t axis : llvm::seq(std::ssize(shapeOf(result)))) {
        if (std::optional<int64_t> behind = axisBehind(operand, axis))
          classes.unionSets({result, axis}, {operand.get(), *behind});
        if (cutAlong(&op, axis))
          cuts.emplace_back(result, axis);
      }
    }
  }
  DenseSet<Axis> tried;
  for (const Axis &cut : cuts)
    if (tried.insert(classes.getLeaderValue(cut)).second)
      if (std::optional<Family> family = asFamily(llvm::to_vector(classes.members(cut))))
        return family;
  return std::nullopt;
}

class Separator {
public:
  Separator(func::FuncOp function, const Family &family)
      : function_(function), family_(family), builder_(function.getContext()) {}

  void run() {
    for (Operation *op :
         llvm::to_vector(llvm::make_pointer_range(function_.front().without_terminator()))) {
      builder_.setInsertionPoint(op);
      rebuild(op);
    }
    builder_.setInsertionPoint(function_.front().getTerminator());
    for (auto [position, result] : llvm::enumerate(resultsOf(function_)))
      returnParts(result, Port::ofResult(function_, position));
    setResults(function_, results_, ports_);
  }

private:
  using Parts = SmallVector<Value, kMaxParts>;

  Expr expr(Value value) { return {builder_, unnamed(value.getLoc()), value}; }
  int64_t countOf(Value value) const {
    return family_.partsIn(shapeOf(value)[family_.axes.at(value)]);
  }

  TensorType partType(Value value) const {
    Shape shape(shapeOf(value));
    shape[family_.axes.at(value)] = family_.part;
    return typeOf(value).withShape(shape);
  }

  Shape startOf(Value value, int64_t part) const {
    Shape starts(shapeOf(value).size());
    starts[family_.axes.at(value)] = family_.part * part;
    return starts;
  }

  Value partOf(Value value, int64_t part) {
    if (auto known = parts_.find(value); known != parts_.end())
      return known->second[part];
    SmallVector<int64_t> steps(shapeOf(value).size(), 1);
    return expr(value).make<SliceOp>(partType(value), value, ArrayRef<Size>(startOf(value, part)),
                                     ArrayRef(steps));
  }

  Value whole(Value value) {
    auto known = parts_.find(value);
    if (known == parts_.end())
      return value;
    if (known->second.size() == 1)
      return known->second.front();
    Expr joined = expr(value).constant(0).broadcast(shapeOf(value));
    for (auto [part, input] : llvm::enumerate(known->second))
      joined = joined.make<InsertOp>(value.getType(), input, joined.value(),
                                     ArrayRef<Size>(startOf(value, static_cast<int64_t>(part))));
    return joined;
  }

  /// An op whose result is not of the family stays, and reads what is now in parts.
  void rebuild(Operation *op) {
    // Its elements depend on their place in the whole, so it is sliced as an argument is.
    if (isa<IotaOp, RandomMaskOp, TriangleOp>(op))
      return;
    if (isChained(op))
      return readWhole(op);
    Value result = op->getResult(0);
    auto isCarried = [&](OpOperand &operand) {
      return axisBehind(operand, family_.axes.at(result)).has_value();
    };
    if (family_.axes.contains(result) &&
        (!isa<ReshapeOp, ScatterOp, ScanOp>(op) || isCarried(op->getOpOperand(0)))) {
      Parts parts = llvm::map_to_vector<kMaxParts>(
          llvm::seq(countOf(result)), [&](int64_t part) { return buildPart(op, part); });
      parts_[result] = std::move(parts);
      return;
    }
    auto reduce = dyn_cast<ReduceOp>(op);
    if (reduce && family_.axes.contains(reduce.getInput()))
      return reduce.getInputMutable().assign(combined(reduce));
    auto dot = dyn_cast<DotOp>(op);
    if (dot && llvm::is_contained(dot.getAxes(), family_.axes.lookup_or(dot.getLhs(), -1)))
      return dot.replaceAllUsesWith(summed(dot));
    if (isa<ReshapeOp>(op) && parts_.contains(op->getOperand(0)))
      reshapedFrom_[result] = op->getOperand(0);
    readWhole(op);
  }

  void readWhole(Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      operand.set(whole(operand.get()));
  }

  Value combined(ReduceOp op) {
    Expr all = expr(partOf(op.getInput(), 0));
    for (int64_t part : llvm::seq<int64_t>(1, countOf(op.getInput()))) {
      Value next = partOf(op.getInput(), part);
      all = op.getKind() == ReduceKind::Sum   ? all + all.with(next)
            : op.getKind() == ReduceKind::Max ? all.make<MaximumOp>(all.value(), next)
                                              : all.make<MinimumOp>(all.value(), next);
    }
    return all;
  }

  Value summed(DotOp op) {
    std::optional<Expr> total;
    for (int64_t part : llvm::seq(countOf(op.getLhs()))) {
      Value lhs = partOf(op.getLhs(), part), rhs = partOf(op.getRhs(), part);
      Expr term = expr(op).make<DotOp>(op.getType(), lhs, rhs, op.getAxesAttr(), nullptr);
      total = total ? *total + term : term;
    }
    return total.value_or(expr(op));
  }

  Value buildPart(Operation *op, int64_t part) {
    Value result = op->getResult(0);
    int64_t axis = family_.axes.at(result);
    int64_t shift = family_.partsIn(cutAlong(op, axis).value_or(0));
    int64_t first = isa<InsertOp>(op) ? part - shift : part + shift;
    if (isa<InsertOp>(op) && cutAlong(op, axis) &&
        (first < 0 || first >= countOf(op->getOperand(0))))
      return partOf(op->getOperand(1), part);

    SmallVector<Value> operands;
    for (OpOperand &operand : op->getOpOperands())
      operands.push_back(axisBehind(operand, axis)
                             ? partOf(operand.get(), operands.empty() ? first : part)
                             : whole(operand.get()));
    if (isa<InsertOp>(op) && operands[0].getType() == operands[1].getType())
      return operands[0];
    Operation *made = builder_.clone(*op);
    made->setOperands(operands);
    made->getResult(0).setType(partType(result));
    if (auto starts = made->getAttrOfType<SizesAttr>("starts")) {
      Shape moved(starts.getValue());
      moved[axis] = 0;
      made->setAttr("starts", SizesAttr::get(builder_.getContext(), moved));
    }
    return made->getResult(0);
  }

  /// Each part is a result of its own, at its place in the same memory.
  void returnParts(Value result, Port port) {
    if (Value input = reshapedFrom_.lookup(result)) {
      if (std::optional<Shape> strides =
              reshapeStrides(shapeOf(result), port.strides, shapeOf(input))) {
        result = input;
        port.strides.assign(strides->begin(), strides->end());
        port.order.clear();
      }
    }
    if (!parts_.contains(result)) {
      results_.push_back(result);
      ports_.push_back(std::move(port));
      return;
    }
    for (Value part : parts_[result]) {
      results_.push_back(part);
      ports_.push_back(port);
      port.offset += family_.part * port.strides[family_.axes.at(result)];
    }
  }

  func::FuncOp function_;
  const Family &family_;
  OpBuilder builder_;
  DenseMap<Value, Parts> parts_;
  /// By reshape: the value in parts that it took before they were joined for it.
  DenseMap<Value, Value> reshapedFrom_;
  SmallVector<Value> results_;
  SmallVector<Port, 4> ports_;
};

struct SeparatePartsPass : PrimitivePass<SeparatePartsPass> {
  static constexpr StringLiteral kName = "nf-separate-parts";
  static constexpr StringLiteral kSummary = "Handle the equal parts of a sliced axis side by side";

  SeparatePartsPass() : PrimitivePass(nullptr) {}

  static void rewrite(func::FuncOp function) {
    size_t mostOps = kMaxParts * function.front().getOperations().size();
    for (int round = 0; round < kMaxFamilies; ++round) {
      std::optional<Family> family = findFamily(function);
      if (!family || function.front().getOperations().size() > mostOps)
        return;
      Separator(function, *family).run();
      tidy(function);
    }
  }
};

} // namespace

std::unique_ptr<Pass> createSeparatePartsPass() { return std::make_unique<SeparatePartsPass>(); }

} // namespace nf
