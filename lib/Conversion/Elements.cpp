#include "Elements.h"

#include "Arithmetic.h"
#include "Random.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace nf {

static Size rowMajorPosition(const Index &index, ArrayRef<Size> shape) {
  Size position;
  for (auto [coordinate, size] : llvm::zip_equal(index, shape))
    position = position * size + coordinate.position;
  return position;
}

ArrayRef<int64_t> loopsOf(Operation *op) {
  return op->getAttrOfType<DenseI64ArrayAttr>(kLoopsAttribute).asArrayRef();
}

SmallVector<int64_t> reducedLoops(ReduceOp op) {
  auto loops = llvm::map_to_vector(op.getAxes(), [&](int64_t axis) { return loopsOf(op)[axis]; });
  llvm::erase(loops, kNoLoop);
  llvm::sort(loops);
  return loops;
}

SmallVector<int64_t> loopsOfResult(Value member) {
  SmallVector<int64_t> loops(loopsOf(member.getDefiningOp()));
  for (auto [loop, size] : llvm::zip_equal(loops, shapeOf(member)))
    if (size == 1)
      loop = kNoLoop;
  return loops;
}

void Elements::store(Value value, const Memory &memory) {
  Value element = member(value);
  if (Type type = kernel::elementTypeOf(memory.buffer); element.getType() != type)
    element = arith::ExtUIOp::create(builder_, value.getLoc(), type, element);
  LinearForm at = positionIn(memory, indexAlong(loopsOfResult(value)));
  kernel::StoreOp::create(builder_, value.getLoc(), element, memory.buffer, at.offset, at.strides);
}

Value Elements::alongColumns(ReduceOp op) {
  ArrayRef<int64_t> columns = region_.columns;
  ptrdiff_t reduced = llvm::count_if(
      reducedLoops(op), [&](int64_t loop) { return llvm::is_contained(columns, loop); });
  if (reduced == 0)
    return inputOf(op);
  return kernel::ReduceOp::create(builder_, op.getLoc(), op.getKind(), inputOf(op),
                                  /*per_segment=*/reduced < std::ssize(columns));
}

LinearForm Elements::positionIn(const Memory &memory, const Index &index) {
  Size position = memory.offset;
  for (auto [coordinate, stride] : llvm::zip_equal(index, memory.strides))
    position += coordinate.position * stride;
  return LinearForm::of(position, region_.space.size());
}

Value Elements::emit(Value value, const Index &index) {
  if (Value element = defined_.lookup(value))
    return element;
  std::pair key(value, index);
  if (auto known = elements_.find(key); known != elements_.end())
    return known->second;
  auto input = dyn_cast<BlockArgument>(value);
  Value element = input ? load(input, index) : compute(value.getDefiningOp(), index);
  return elements_[std::move(key)] = element;
}

Value Elements::compute(Operation *op, const Index &index) {
  Location location = op->getLoc();
  if (auto reduction = dyn_cast<ReduceOp>(op))
    return region_.steps ? sumOverSteps(reduction) : alongColumns(reduction);
  if (auto carried = dyn_cast<ScanOp>(op))
    return scan(carried, index);
  if (auto size = dyn_cast<SizeOp>(op))
    return builder_.createOrFold<arith::SIToFPOp>(location, typeOf(size).getElementType(),
                                                  integer(size.getValue()));
  if (auto sum = dyn_cast<IntegerOp>(op))
    return weightedSum(sum);
  if (isa<IotaOp>(op)) {
    Value position = integer(rowMajorPosition(index, shapeOf(op->getResult(0))));
    Type type = typeOf(op->getResult(0)).getElementType();
    return type.isInteger(64) ? position
                              : arith::TruncIOp::create(builder_, location, type, position);
  }
  if (auto picks = dyn_cast<GatherOp>(op))
    return gather(picks, index);
  if (auto sums = dyn_cast<ScatterOp>(op))
    return scatter(sums, index);
  if (auto mask = dyn_cast<RandomMaskOp>(op))
    return randomMask(mask, index);
  if (auto triangle = dyn_cast<TriangleOp>(op)) {
    Value room = integer(index[0].position + triangle.getDiagonal() - index[1].position);
    return arith::CmpIOp::create(builder_, location, arith::CmpIPredicate::sge, room, integer(0));
  }
  auto operand = [&](unsigned position) {
    return emit(op->getOperand(position), indexOfOperand(op->getOpOperand(position), index));
  };
  if (op->hasTrait<trait::View>())
    return operand(0);
  if (auto insert = dyn_cast<InsertOp>(op)) {
    std::vector<Bound> bounds = boundsOfInput(insert, index);
    if (llvm::any_of(bounds, [&](const Bound &bound) { return decide(bound) == false; }))
      return operand(1);
    Value isInput = allOf(bounds), input = operand(0);
    return isInput ? arith::SelectOp::create(builder_, location, isInput, input, operand(1))
                   : input;
  }
  // A conversion does the rounding that a cast before it asks for.
  auto rounded = isa<ConvertOp>(op) ? op->getOperand(0).getDefiningOp<RoundOp>() : nullptr;
  if (rounded && rounded.getTo() == typeOf(op->getResult(0)).getElementType())
    return emitArithmetic(builder_, op, emit(rounded.getInput(), index));
  return emitArithmetic(builder_, op,
                        llvm::map_to_vector(llvm::seq(op->getNumOperands()), operand));
}

const Memory &Elements::memoryOf(BlockArgument input) const {
  size_t sums = input.getOwner()->getNumArguments() - region_.inputs.size();
  return memory_.at(region_.inputs[input.getArgNumber() - sums]);
}

Value Elements::maskOf(const Index &index) {
  std::vector<Bound> bounds;
  for (const Coordinate &coordinate : index)
    llvm::append_range(bounds, coordinate.bounds);
  return allOf(bounds);
}

Value Elements::load(BlockArgument input, const Index &index) {
  size_t sums = input.getOwner()->getNumArguments() - region_.inputs.size();
  if (input.getArgNumber() < sums)
    return kernel::SumOp::create(builder_, input.getLoc(), typeOf(input).getElementType(),
                                 input.getArgNumber());
  const Memory &memory = memoryOf(input);
  if (!isa<kernel::BufferType>(memory.buffer.getType()))
    return memory.buffer;
  Value mask = maskOf(index);
  LinearForm at = positionIn(memory, index);
  Type type = kernel::elementTypeOf(memory.buffer);
  if (const std::optional<Memory::Partial> &partial = memory.partial)
    return kernel::TotalOp::create(builder_, input.getLoc(), type, partial->kind, memory.buffer,
                                   mask, partial->count, partial->pitch, at.offset, at.strides);
  Value element = kernel::LoadOp::create(builder_, input.getLoc(), type, memory.buffer, mask,
                                         at.offset, at.strides);
  if (!typeOf(input).isMask() || type.isInteger(1))
    return element;
  Value zero = arith::ConstantIntOp::create(builder_, input.getLoc(), type, 0);
  return arith::CmpIOp::create(builder_, input.getLoc(), arith::CmpIPredicate::ne, element, zero);
}

Value Elements::weightedSum(IntegerOp op) {
  SmallVector<Value> terms;
  for (Value input : op.getInputs())
    terms.push_back(emit(input, {}));
  for (const Size &size : op.getSizes())
    terms.push_back(integer(size));
  Value sum = integer(0);
  for (auto [term, factor] : llvm::zip_equal(terms, op.getFactors()))
    sum = builder_.createOrFold<arith::AddIOp>(
        op.getLoc(), builder_.createOrFold<arith::MulIOp>(op.getLoc(), term, integer(factor)), sum);
  return sum;
}

Value Elements::randomMask(RandomMaskOp op, const Index &index) {
  Size rowMajor = rowMajorPosition(index, shapeOf(op));
  Value p = emit(op.getP(), {}), seed = emit(op.getSeed(), {});
  return emitRandomMask({op.getLoc(), builder_}, p, seed, integer(rowMajor), op.getNarrow());
}

Value Elements::integer(const Size &position) {
  if (std::optional<int64_t> constant = position.constant())
    return arith::ConstantIntOp::create(builder_, region_.location, *constant, 64);
  LinearForm at = LinearForm::of(position, region_.space.size());
  return kernel::IndexOp::create(builder_, region_.location, at.offset, at.strides);
}

std::optional<bool> Elements::decide(const Bound &bound) {
  LinearForm at = LinearForm::of(bound.position, region_.space.size());
  Size least = at.offset, most = at.offset;
  for (auto [stride, size] : llvm::zip_equal(at.strides, region_.space)) {
    if (!stride.isNonNegative() && !(-stride).isNonNegative())
      return std::nullopt;
    (stride.isNonNegative() ? most : least) += stride * (size - 1);
  }
  if (least.isNonNegative() && (bound.limit - 1 - most).isNonNegative())
    return true;
  if ((-1 - most).isNonNegative() || (least - bound.limit).isNonNegative())
    return false;
  return std::nullopt;
}

Value Elements::allOf(ArrayRef<Bound> bounds) {
  Value all;
  for (const Bound &bound : bounds) {
    if (decide(bound) == true)
      continue;
    Value &holds = conditions_[bound];
    if (!holds) {
      Value position = integer(bound.position);
      // As an unsigned number, a negative position is past every limit.
      holds = arith::CmpIOp::create(builder_, region_.location, arith::CmpIPredicate::ult, position,
                                    integer(bound.limit));
    }
    all = all ? arith::AndIOp::create(builder_, region_.location, all, holds) : holds;
  }
  return all;
}

} // namespace nf
