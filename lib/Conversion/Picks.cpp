// The elements of a gather and of a scatter.
#include "Arithmetic.h"
#include "Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cmath>

using namespace mlir;

namespace nf {

static Value unlessNaN(ImplicitLocOpBuilder &b, Value isGood, Value value) {
  Value nan = arith::ConstantOp::create(b, b.getFloatAttr(value.getType(), NAN));
  return arith::SelectOp::create(b, isGood, value, nan);
}

// nf-hoist has left only views and conversions between the operand and memory.
Elements::Picked Elements::locate(OpOperand &operand, const Index &result) {
  Index index = indexOfOperand(operand, result);
  Value value = operand.get();
  ConvertOp conversion;
  for (Operation *op; (op = value.getDefiningOp()); value = op->getOperand(0)) {
    index = indexOfOperand(op->getOpOperand(0), index);
    if (isa<ConvertOp>(op) && op->getOperand(0).getType() != value.getType())
      conversion = cast<ConvertOp>(op);
  }
  const Memory &memory = memoryOf(cast<BlockArgument>(value));
  LinearForm at = positionIn(memory, index);
  auto offsetAt = [&](int64_t pick) {
    return at.offset.substitute(SymbolValues{{*pickedPlace().asSymbol(), pick}});
  };
  return {&memory, {offsetAt(0), at.strides}, offsetAt(1) - offsetAt(0), maskOf(index), conversion};
}

Value Elements::gather(GatherOp op, const Index &index) {
  Value given = emit(op.getIndices(), indexOfOperand(op.getIndicesMutable(), index));
  Value length = integer(shapeOf(op.getInput())[op.getAxis()]), zero = integer(0);
  Picked from = locate(op.getInputMutable(), index);

  ImplicitLocOpBuilder b(op.getLoc(), builder_);
  if (!given.getType().isInteger(64))
    given = arith::ExtSIOp::create(b, b.getI64Type(), given);
  Value isFromEnd = arith::CmpIOp::create(b, arith::CmpIPredicate::slt, given, zero);
  Value pick = arith::AddIOp::create(b, given, arith::SelectOp::create(b, isFromEnd, length, zero));
  Value isInRange = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, pick, length);
  Value mask = from.mask ? arith::AndIOp::create(b, isInRange, from.mask) : isInRange;
  Value buffer = from.memory->buffer;
  Value element = kernel::LoadOp::create(b, kernel::elementTypeOf(buffer), buffer, mask, pick,
                                         SizeAttr::get(b.getContext(), from.pitch),
                                         from.first.offset, from.first.strides);
  return unlessNaN(b, isInRange,
                   from.conversion ? emitArithmetic(b, from.conversion, element) : element);
}

// In a launch of its own, unless an earlier one has sorted the same indices.
kernel::SortOp Elements::sortIndices(ScatterOp op, const Index &index) {
  Picked from = locate(op.getIndicesMutable(), index);
  Size count = shapeOf(op.getInput())[op.getAxis()], limit = shapeOf(op)[op.getAxis()];
  auto launch = builder_.getBlock()->getParent()->getParentOfType<kernel::LaunchOp>();
  size_t sorts = 0;
  for (auto other : launch->getBlock()->getOps<kernel::LaunchOp>()) {
    for (auto sort : other.getOps<kernel::SortOp>()) {
      if (sort.getIndices() == from.memory->buffer && sort.getOffset() == from.first.offset &&
          sort.getStride() == from.pitch && sort.getCount() == count && sort.getLimit() == limit)
        return sort;
      ++sorts;
    }
  }

  ImplicitLocOpBuilder b(op.getLoc(), launch);
  auto type = kernel::BufferType::get(b.getContext(), b.getI64Type());
  Value starts = kernel::AllocOp::create(b, type, limit + 1);
  Value order = kernel::AllocOp::create(b, type, count);
  std::string name = (launch.getName() + "_sort_" + Twine(sorts)).str();
  b.createBlock(&kernel::LaunchOp::create(b, name).getRegion());
  return kernel::SortOp::create(b, from.memory->buffer, from.first.offset, from.pitch, count, limit,
                                starts, order);
}

// Each sum finds its own terms, so no two threads add to one place.
Value Elements::scatter(ScatterOp op, const Index &index) {
  kernel::SortOp sort = sortIndices(op, index);
  Picked from = locate(op.getInputMutable(), index);
  Value count = integer(sort.getCount());

  ImplicitLocOpBuilder b(op.getLoc(), builder_);
  auto startOf = [&](const Size &place) -> Value {
    LinearForm at = LinearForm::of(place, region_.space.size());
    return kernel::LoadOp::create(b, b.getI64Type(), sort.getStarts(), Value(), at.offset,
                                  at.strides);
  };
  const Size &own = index[op.getAxis()].position;
  Value begin = startOf(own), end = startOf(own + 1), inRange = startOf(sort.getLimit());
  Value sum = kernel::CollectOp::create(b, typeOf(op).getElementType(), from.memory->buffer,
                                        sort.getOrder(), begin, end, from.pitch, from.first.offset,
                                        from.first.strides);
  return unlessNaN(b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, inRange, count), sum);
}

} // namespace nf
