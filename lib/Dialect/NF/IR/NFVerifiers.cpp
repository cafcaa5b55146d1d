// Result types and verifiers.
#include "normfuse/Dialect/NF/IR/NFOps.h"

using namespace mlir;

namespace nf {

std::optional<Shape> broadcastShapes(ArrayRef<Size> a, ArrayRef<Size> b) {
  if (a.empty() || b.empty())
    return Shape(a.empty() ? b : a);
  if (a.size() != b.size())
    return std::nullopt;
  Shape shape;
  for (auto [x, y] : llvm::zip_equal(a, b)) {
    if (x != y && x != 1 && y != 1)
      return std::nullopt;
    shape.push_back(x == 1 ? y : x);
  }
  return shape;
}

static bool broadcastsTo(ArrayRef<Size> from, ArrayRef<Size> to) {
  return broadcastShapes(from, to) == Shape(to);
}

/// Sizes that are not provably equal may still be, by an nf.require.
static bool provablyDiffer(const Size &a, const Size &b) {
  return (a - b).constant().value_or(0) != 0 && a.constant();
}

LogicalResult detail::inferElementwise(std::optional<Location> location, ValueRange operands,
                                       Elements elements, SmallVectorImpl<Type> &types) {
  if (operands.empty() || !llvm::all_of(operands.getTypes(), llvm::IsaPred<TensorType>))
    return emitOptionalError(location, "expected tensors");
  Type element = typeOf(operands.back()).getElementType();
  for (Value operand : operands.drop_front(elements == Elements::Selected))
    if (typeOf(operand).getElementType() != element)
      return emitOptionalError(location, "operands have different element types");

  Shape shape;
  for (Value operand : operands) {
    std::optional<Shape> joined = broadcastShapes(shape, shapeOf(operand));
    if (!joined)
      return emitOptionalError(location, "cannot broadcast ", str(shapeOf(operand)), " against ",
                               str(shape));
    shape = *joined;
  }
  if (elements == Elements::Compared)
    element = IntegerType::get(element.getContext(), 1);
  types.push_back(TensorType::get(shape, element));
  return success();
}

static LogicalResult inferOverAxes(std::optional<Location> location, Value input,
                                   ArrayRef<int64_t> axes, bool reduces,
                                   SmallVectorImpl<Type> &types) {
  auto type = dyn_cast<TensorType>(input.getType());
  if (!type)
    return emitOptionalError(location, "expected a tensor");
  Shape shape(type.getShape());
  int64_t previous = -1;
  for (int64_t axis : axes) {
    if (axis <= previous || axis >= type.getRank())
      return emitOptionalError(location, "axes must be sorted, distinct and below the rank");
    if (reduces)
      shape[axis] = 1;
    previous = axis;
  }
  types.push_back(type.withShape(shape));
  return success();
}

#define NF_INFER_OVER_AXES(Op, reduces)                                                            \
  LogicalResult Op::inferReturnTypes(MLIRContext *, std::optional<Location> location,              \
                                     Adaptor adaptor, SmallVectorImpl<Type> &types) {              \
    return inferOverAxes(location, adaptor.getInput(), adaptor.getAxes(), reduces, types);         \
  }
NF_INFER_OVER_AXES(ReduceOp, true)
NF_INFER_OVER_AXES(MeanOp, true)
NF_INFER_OVER_AXES(VarOp, true)
NF_INFER_OVER_AXES(SoftmaxOp, false)
NF_INFER_OVER_AXES(LogSoftmaxOp, false)
#undef NF_INFER_OVER_AXES

static LogicalResult require(Operation *op, bool condition, const Twine &message) {
  return condition ? success() : op->emitOpError(message);
}

static LogicalResult verifySameElements(Operation *op) {
  Type element = typeOf(op->getResult(0)).getElementType();
  auto matches = [&](Value operand) { return typeOf(operand).getElementType() == element; };
  return require(op, llvm::all_of(op->getOperands(), matches), "must keep the element type");
}

LogicalResult ConstantOp::verify() {
  return require(*this, shapeOf(*this).empty(), "must have rank 0");
}
LogicalResult SizeOp::verify() {
  return require(*this, shapeOf(*this).empty(), "must have rank 0");
}

LogicalResult IntegerOp::verify() {
  return require(*this, getFactors().size() == getInputs().size() + getSizes().size(),
                 "needs a factor for each input and each size");
}

LogicalResult RandomMaskOp::verify() {
  return require(*this, shapeOf(getP()).empty(), "needs a probability of rank 0");
}

LogicalResult TriangleOp::verify() {
  return require(*this, shapeOf(*this).size() == 2, "must have rank 2");
}

LogicalResult AttentionOp::verify() {
  TensorType q = getQ().getType(), k = getK().getType(), v = getV().getType();
  if (q.getRank() != 4 || k.getRank() != 4 || v.getRank() != 4 ||
      q.getElementType() != k.getElementType() || q.getElementType() != v.getElementType())
    return emitOpError("needs q, k and v of rank 4 and one element type");
  ArrayRef<Size> queries = q.getShape(), keys = k.getShape(), values = v.getShape();
  if (queries[0] != keys[0] || queries[3] != keys[3] || keys.drop_back() != values.drop_back())
    return emitOpError("has q, k and v whose sizes disagree");
  Shape shape(queries);
  shape.back() = keys[2];
  if (getMask() && !broadcastsTo(shapeOf(getMask()), shape))
    return emitOpError("needs a mask that broadcasts to ") << str(shape);
  shape.back() = values.back();
  return require(
      *this, shapeOf(*this) == ArrayRef(shape) && getScale().getType() == getType().withShape({}),
      "must have the shape " + str(shape) + ", and a scale of rank 0 and its type");
}

LogicalResult DropoutOp::verify() {
  return require(*this, getP().getType() == getType().withShape({}),
                 "needs a probability of rank 0, with the input's element type");
}

LogicalResult RoundOp::verify() {
  return require(
      *this,
      !llvm::is_contained({DType::F64, DType::Bool, DType::I32, DType::I64}, dtypeOf(getTo())),
      "must round to f32 or a narrower type in memory");
}

LogicalResult ConvertOp::verify() {
  if (getType().isMask() && !getInput().getType().isMask())
    return emitOpError("cannot make a mask; compare instead");
  if (getType().holdsIntegers() && !getInput().getType().holdsIntegers())
    return emitOpError("makes i32 or i64 only from integers");
  return require(*this, shapeOf(getInput()) == shapeOf(*this), "must keep the shape");
}

void DotOp::build(OpBuilder &builder, OperationState &state, Value lhs, Value rhs,
                  ArrayRef<int64_t> axes, Type elementType, std::optional<Tile> tile) {
  Shape shape = broadcastShapes(shapeOf(lhs), shapeOf(rhs)).value_or(Shape(shapeOf(lhs)));
  for (int64_t axis : axes)
    shape[axis] = 1;
  build(builder, state, TensorType::get(shape, elementType), lhs, rhs, axes,
        tile ? TileAttr::get(builder.getContext(), *tile) : TileAttr());
}

Shape DotOp::getDomain() {
  return broadcastShapes(shapeOf(getLhs()), shapeOf(getRhs())).value_or(Shape());
}

LogicalResult DotOp::verify() {
  TensorType lhs = getLhs().getType(), rhs = getRhs().getType();
  if (lhs.getRank() != rhs.getRank() || !broadcastShapes(lhs.getShape(), rhs.getShape()))
    return emitOpError("needs operands of one rank that broadcast");
  if (lhs.getElementType() != rhs.getElementType())
    return emitOpError("needs operands of one element type");
  SmallVector<Type> types;
  Shape shape = getDomain();
  if (failed(inferOverAxes(getLoc(), getLhs(), getAxes(), /*reduces=*/true, types)))
    return failure();
  for (int64_t axis : getAxes()) {
    if (lhs.getShape()[axis] != rhs.getShape()[axis])
      return emitOpError("cannot broadcast along an axis that it sums");
    shape[axis] = 1;
  }
  return require(*this, shapeOf(*this) == ArrayRef(shape), "must have the shape " + str(shape));
}

LogicalResult BroadcastOp::verify() {
  if (!broadcastsTo(shapeOf(getInput()), shapeOf(*this)))
    return emitOpError("can only repeat a scalar or axes of size 1");
  return verifySameElements(*this);
}

LogicalResult ReshapeOp::verify() {
  if (provablyDiffer(product(shapeOf(getInput())), product(shapeOf(*this))))
    return emitOpError("must keep the number of elements");
  return verifySameElements(*this);
}

LogicalResult TransposeOp::verify() {
  ArrayRef<Size> input = shapeOf(getInput());
  auto identity = llvm::to_vector(llvm::seq<int64_t>(input.size()));
  if (!std::is_permutation(identity.begin(), identity.end(), getAxes().begin(), getAxes().end()))
    return emitOpError("must name each axis once");
  auto permuted = llvm::map_to_vector(getAxes(), [&](int64_t axis) { return input[axis]; });
  if (ArrayRef(permuted) != shapeOf(*this))
    return emitOpError("must have the shape ") << str(permuted);
  return verifySameElements(*this);
}

LogicalResult SliceOp::verify() {
  size_t rank = shapeOf(getInput()).size();
  if (getStarts().size() != rank || getSteps().size() != rank || shapeOf(*this).size() != rank)
    return emitOpError("needs a start, a step and a size for each axis");
  if (llvm::is_contained(getSteps(), 0))
    return emitOpError("has a step of 0");
  return verifySameElements(*this);
}

LogicalResult InsertOp::verify() {
  size_t rank = shapeOf(getBase()).size();
  if (getStarts().size() != rank || shapeOf(getInput()).size() != rank)
    return emitOpError("needs a start and a size for each axis");
  return verifySameElements(*this);
}

template <typename Op>
static LogicalResult verifyIndexed(Op op) {
  size_t rank = shapeOf(op).size();
  if (op.getAxis() >= rank || shapeOf(op.getInput()).size() != rank ||
      shapeOf(op.getIndices()).size() != rank)
    return op.emitOpError("needs operands of the result's rank, and an axis below it");
  return require(op, typeOf(op.getInput()).getElementType() == typeOf(op).getElementType(),
                 "must keep the element type");
}

LogicalResult GatherOp::verify() {
  if (failed(verifyIndexed(*this)))
    return failure();
  Shape shape(shapeOf(getInput()));
  shape[getAxis()] = 1;
  bool isOwn = false;
  for (auto [axis, size] : llvm::enumerate(shapeOf(getIndices()))) {
    isOwn = axis == getAxis() + 1 || isOwn;
    isOwn &= shape[axis] == 1;
    if (size != 1 && !isOwn)
      return emitOpError(
          "needs indices with axes of their own, just after the one that they pick along");
    shape[axis] *= size;
  }
  return require(*this, shapeOf(*this) == ArrayRef(shape), "must have the shape " + str(shape));
}

LogicalResult ScatterOp::verify() {
  if (failed(verifyIndexed(*this)))
    return failure();
  Shape shape(shapeOf(getInput())), indices(shape.size(), 1);
  indices[getAxis()] = std::exchange(shape[getAxis()], shapeOf(*this)[getAxis()]);
  return require(*this,
                 shapeOf(getIndices()) == ArrayRef(indices) && shapeOf(*this) == ArrayRef(shape),
                 "needs one index for each place along the axis, and must keep the other axes");
}

LogicalResult ConcatOp::verify() {
  ArrayRef<Size> shape = shapeOf(*this);
  if (getInputs().empty() || getAxis() >= shape.size())
    return emitOpError("needs inputs, and an axis below their rank");
  for (Value input : getInputs()) {
    Shape stretched(shapeOf(input));
    if (stretched.size() == shape.size())
      stretched[getAxis()] = shape[getAxis()];
    if (ArrayRef(stretched) != shape)
      return emitOpError("inputs must agree on all other axes");
  }
  return verifySameElements(*this);
}

static LogicalResult verifyNorm(Operation *op, uint64_t axis) {
  ArrayRef<Size> shape = shapeOf(op->getResult(0));
  if (axis >= shape.size())
    return op->emitOpError("axis must be below the rank");
  for (Value operand : op->getOperands())
    if (!broadcastsTo(shapeOf(operand), shape))
      return op->emitOpError("cannot broadcast ") << str(shapeOf(operand)) << " to " << str(shape);
  return verifySameElements(op);
}

LogicalResult RmsNormOp::verify() { return verifyNorm(*this, getAxis()); }
LogicalResult LayerNormOp::verify() { return verifyNorm(*this, getAxis()); }

LogicalResult GroupNormOp::verify() {
  if (failed(verifyNorm(*this, 1)))
    return failure();
  auto groups = static_cast<int64_t>(getGroups());
  ArrayRef<Size> shape = shapeOf(getInput());
  if (groups < 1 || shape[1].constant().value_or(0) % groups != 0)
    return emitOpError("groups must divide the channels");
  return require(*this, getMean().getType() == getInput().getType().withShape({shape[0], groups}),
                 "statistics must be [N, groups]");
}

LogicalResult BatchNormOp::verify() {
  if (failed(verifyNorm(*this, 1)))
    return failure();
  Shape channels(shapeOf(getInput()).size(), 1);
  channels[1] = shapeOf(getInput())[1];
  return require(*this, shapeOf(getRunningMean()) == ArrayRef(channels),
                 "running statistics must be [1, C, 1, ...]");
}

LogicalResult StreamNormOp::verify() {
  ArrayRef<Size> shape = shapeOf(getInput()), units = shapeOf(getRunningMean());
  if (shape.empty() || shape.drop_front() != units)
    return emitOpError("running statistics must have the shape of a sample");
  for (Value weight : {getGamma(), getBeta()})
    if (weight && !broadcastsTo(shapeOf(weight), shape))
      return emitOpError("cannot broadcast ") << str(shapeOf(weight)) << " to " << str(shape);
  return require(*this,
                 shapeOf(getWindow()).empty() &&
                     (shapeOf(getSeen()).empty() || shapeOf(getSeen()) == units),
                 "needs one window, and one count for all units or for each");
}

LogicalResult LoopOp::verifyRegions() {
  auto yield = dyn_cast_or_null<YieldOp>(getBody()->empty() ? nullptr : &getBody()->back());
  if (!yield || yield.getNumOperands() != getNumResults() || getNumResults() < getStates().size() ||
      getBody()->getNumArguments() != getNumOperands())
    return emitOpError("must take each operand, and yield each state and then its outputs");
  auto fits = [&](size_t index, Value outside, Value inside) {
    auto type = dyn_cast<TensorType>(inside.getType());
    if (!type || index < getStates().size())
      return outside.getType() == type && type == getStates()[index].getType();
    Shape shape(type.getShape());
    shape.insert(shape.begin(), getLength());
    return outside.getType() == type.withShape(shape);
  };
  for (auto [index, operand, argument] : llvm::enumerate(getOperands(), getBody()->getArguments()))
    if (!fits(index, operand, argument))
      return emitOpError("must take each state as it is, and one step of each sequence");
  for (auto [index, result, value] : llvm::enumerate(getResults(), yield.getOperands()))
    if (!fits(index, result, value))
      return emitOpError("must give each state as it is, and all steps of each output");
  return success();
}

Shape ScanOp::getDomain() {
  Shape domain(shapeOf(*this));
  domain[getAxis()] = getLength();
  return domain;
}

LogicalResult ScanOp::verifyRegions() {
  if (getAxis() >= shapeOf(*this).size() || getCarry() >= getInitial().size() ||
      shapeOf(*this)[getAxis()] != (getWhen() == When::Last ? 1 : getLength()))
    return emitOpError("must name an axis and a carry, and have a place for each step or the last");
  SmallVector<Type> elements;
  for (Value operand : getOperands()) {
    if (!broadcastsTo(shapeOf(operand), getDomain()))
      return emitOpError("cannot broadcast ")
             << str(shapeOf(operand)) << " to " << str(getDomain());
    elements.push_back(typeOf(operand).withShape({}));
  }
  auto yield = dyn_cast_or_null<YieldOp>(getBody()->empty() ? nullptr : &getBody()->back());
  if (!yield || !llvm::equal(getBody()->getArgumentTypes(), elements) ||
      !llvm::equal(yield.getOperandTypes(), ArrayRef(elements).take_front(getInitial().size())))
    return emitOpError("must take an element of each operand, and yield one for each carry");
  auto isElementwise = [](Operation &op) {
    return isa<ConstantOp>(op) ||
           (op.hasTrait<trait::Elementwise>() && !op.hasTrait<trait::Composite>());
  };
  return require(*this, llvm::all_of(getBody()->without_terminator(), isElementwise),
                 "must hold only elementwise primitives");
}

LogicalResult CustomGradientOp::verifyRegions() {
  auto yield = dyn_cast_or_null<YieldOp>(getBody()->empty() ? nullptr : &getBody()->back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), getInputs().getTypes()))
    return emitOpError("must yield a gradient of each input's type");
  return require(*this, llvm::equal(getBody()->getArgumentTypes(), getResultTypes()),
                 "must take a cotangent of each result's type");
}

static LogicalResult verifyBody(Operation *op, Block &body) {
  auto yield = dyn_cast_or_null<YieldOp>(body.empty() ? nullptr : &body.back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), op->getResultTypes()))
    return op->emitOpError("must yield its results");
  return require(op, llvm::equal(body.getArgumentTypes(), op->getOperandTypes()),
                 "must have a block argument for each input");
}

LogicalResult FusedChainOp::verifyRegions() {
  if (failed(verifyBody(*this, *getBody())))
    return failure();
  auto dots = getOps<DotOp>();
  return require(*this, !dots.empty() && llvm::all_of(dots, std::mem_fn(&DotOp::getTileAttr)),
                 "needs products, each with a tile");
}

LogicalResult FusedOp::verifyRegions() {
  if (failed(verifyBody(*this, *getBody())))
    return failure();
  auto isAxis = [&](int64_t axis) { return static_cast<uint64_t>(axis) < getSpace().size(); };
  auto isColumn = [&](int64_t axis) { return llvm::is_contained(getColumns(), axis); };
  if (!llvm::all_of(getColumns(), isAxis) || !llvm::all_of(getBatch(), isAxis))
    return emitOpError("columns and batch must index the space");
  return require(*this,
                 llvm::all_of(getSegments(), isColumn) && llvm::none_of(getBatch(), isColumn),
                 "segments must be columns, and the batch must be rows");
}

LogicalResult FusedMatmulOp::verifyRegions() {
  auto axes =
      llvm::to_vector_of<int64_t>(llvm::concat<const int64_t>(getRows(), getColumns(), getDepth()));
  llvm::sort(axes);
  if (getDepth().empty() || axes.front() < 0 || axes.back() >= std::ssize(getSpace()) ||
      std::ranges::adjacent_find(axes) != axes.end())
    return emitOpError("needs a depth; rows, columns and depth must be distinct axes of the space");

  const std::array<OperandRange, 3> inputs{getLhsInputs(), getRhsInputs(), getEpilogueInputs()};
  const std::array<size_t, 3> operands{1, getSums(), 0}, sums{0, 0, getSums()};
  SmallVector<Type> results;
  for (auto [index, region] : llvm::enumerate(getRegions())) {
    Block &body = region->front();
    auto yield = dyn_cast_or_null<YieldOp>(body.empty() ? nullptr : &body.back());
    if (!yield || getSums() == 0 || yield.getNumOperands() < operands[index])
      return emitOpError("must yield a left operand, and a right operand for each sum");
    if (body.getNumArguments() < sums[index] ||
        !llvm::equal(llvm::drop_begin(body.getArgumentTypes(), sums[index]),
                     inputs[index].getTypes()))
      return emitOpError("must have a block argument for each sum and each input");
    llvm::append_range(results, llvm::drop_begin(yield.getOperandTypes(), operands[index]));
  }
  return require(*this, llvm::equal(results, getResultTypes()), "must yield its results");
}

} // namespace nf
