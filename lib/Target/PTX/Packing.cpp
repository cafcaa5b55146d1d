#include "Packing.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace nf::ptx {

Value bufferOf(Operation *op) {
  return TypeSwitch<Operation *, Value>(op)
      .Case<kernel::LoadOp, kernel::StoreOp, kernel::TotalOp, kernel::AccumulateOp,
            kernel::PartialOp, kernel::CollectOp>([](auto access) { return access.getBuffer(); })
      .Default(Value());
}

Value maskOf(Operation *op) {
  return TypeSwitch<Operation *, Value>(op)
      .Case<kernel::LoadOp, kernel::TotalOp>([](auto read) -> Value { return read.getMask(); })
      .Default(Value());
}

bool isOfBits(Operation *access) { return kernel::elementTypeOf(bufferOf(access)).isInteger(1); }

static bool movesAlong(Operation *op, size_t axis) {
  if (isa<kernel::SumOp>(op))
    return true;
  ArrayRef<Size> strides = kernel::stridesOf(op);
  return !strides.empty() && strides[axis] != 0;
}

bool isWeight(Operation *op) {
  size_t rowAxes = cast<kernel::NestOp>(op->getParentOp()).getRows().size();
  return isa<kernel::LoadOp>(op) && (rowAxes == 0 || !movesAlong(op, rowAxes - 1));
}

/// An op that `isSteady` does not change along the axis, whatever its operands do.
static DenseSet<Value> valuesAlong(kernel::NestOp nest, size_t axis,
                                   function_ref<bool(Operation *)> isSteady) {
  DenseSet<Value> values;
  for (Operation &op : *nest.getBody()) {
    bool changes = movesAlong(&op, axis) || llvm::any_of(op.getOperands(), [&](Value used) {
                     return values.contains(used);
                   });
    if (isa<kernel::ReduceOp>(op))
      changes = axis < nest.getRows().size();
    if (changes && op.getNumResults() == 1 && !isSteady(&op))
      values.insert(op.getResult(0));
  }
  return values;
}

DenseSet<Value> valuesAlong(kernel::NestOp nest, size_t axis) {
  return valuesAlong(nest, axis, [](Operation *) { return false; });
}

static int elementBytes(Operation *access) {
  return bytesOf(kernel::elementTypeOf(bufferOf(access)));
}

bool Packing::canCopyAsync(Operation *load) const {
  int moved = lanesOf(load) * elementBytes(load);
  return moved >= 4 && moved == std::min(lanes * elementBytes(load), kAccessBytes);
}

bool liesAcrossRows(const kernel::NestAnalysis &analysis) {
  kernel::NestOp nest = analysis.nest();
  size_t rowAxes = nest.getRows().size();
  if (rowAxes == nest.getBatchAxes())
    return false;
  int votes = 0;
  for (Operation &op : *nest.getBody()) {
    ArrayRef<Size> strides = kernel::stridesOf(&op);
    if (isa<kernel::LoadOp, kernel::StoreOp>(op) && !isWeight(&op) && strides.back() != 0)
      votes += strides.back() == 1 ? -1 : static_cast<int>(strides[rowAxes - 1] == 1);
  }
  return votes > 0;
}

Packing singleElements(kernel::NestOp nest, bool isAcrossRows) {
  Packing packing;
  packing.axis = nest.getRows().size() - 1 + (isAcrossRows ? 0 : nest.getColumns().size());
  packing.isAcrossRows = isAcrossRows;
  packing.vectors = valuesAlong(nest, packing.axis);
  return packing;
}

/// Whether an access is of a tensor's elements, and not of one number for each row.
static bool isSwept(Operation *op, size_t axis) {
  size_t rowAxes = cast<kernel::NestOp>(op->getParentOp()).getRows().size();
  return isa<kernel::LoadOp, kernel::StoreOp>(op) && movesAlong(op, axis) &&
         llvm::any_of(kernel::stridesOf(op).drop_front(rowAxes),
                      [](const Size &stride) { return stride != 0; });
}

/// Fills one access of the activations. Weights may be wider, and a quantised result narrower.
static int lanesFor(kernel::NestOp nest, size_t axis) {
  int widestStore = 0, narrowestLoad = 0;
  for (Operation &op : *nest.getBody()) {
    if (!isSwept(&op, axis) || elementBytes(&op) < 2)
      continue;
    if (isa<kernel::StoreOp>(op))
      widestStore = std::max(widestStore, elementBytes(&op));
    else if (!narrowestLoad || elementBytes(&op) < narrowestLoad)
      narrowestLoad = elementBytes(&op);
  }
  int bytes = std::max(widestStore, narrowestLoad);
  return kAccessBytes / (bytes ? bytes : 4);
}

/// The offset, and the strides of the other axes, each times `scale`.
static SmallVector<Size> startsOfPacks(Operation *op, size_t axis, int64_t scale) {
  SmallVector<Size> terms{kernel::offsetOf(op) * scale};
  for (auto [other, stride] : llvm::enumerate(kernel::stridesOf(op)))
    if (other != axis)
      terms.push_back(stride * scale);
  if (auto pitch = op->getAttrOfType<SizeAttr>("pitch"))
    terms.push_back(pitch.getValue() * scale);
  return terms;
}

/// Whether `op` is the test of a bound, as in a concatenation, that falls between packs.
static bool isBoundBetweenPacks(Operation *op, const Packing &packing, SizeFacts &facts) {
  auto test = dyn_cast<arith::CmpIOp>(op);
  auto index = test ? test.getLhs().getDefiningOp<kernel::IndexOp>() : nullptr;
  if (!index || test.getPredicate() != arith::CmpIPredicate::ult ||
      index.getStrides()[packing.axis] != 1)
    return false;
  SmallVector<Size> terms = startsOfPacks(index, packing.axis, 1);
  auto limit = test.getRhs().getDefiningOp<kernel::IndexOp>();
  if (APInt constant; matchPattern(test.getRhs(), m_ConstantInt(&constant)))
    terms.push_back(constant.getSExtValue());
  else if (limit && !movesAlong(limit, packing.axis))
    llvm::append_range(terms, startsOfPacks(limit, packing.axis, 1));
  else
    return false;
  return facts.areMultiples(terms, packing.lanes);
}

static bool isContiguous(Operation *op, const Packing &packing) {
  if (auto accumulate = dyn_cast<kernel::AccumulateOp>(op))
    return !accumulate.getPerRow() && !packing.isAcrossRows;
  if (auto sum = dyn_cast<kernel::CollectOp>(op))
    return !packing.isVector(sum.getBegin()) && sum.getStrides()[packing.axis] == 1;
  return isa<kernel::LoadOp, kernel::StoreOp>(op) && !packing.isVector(maskOf(op)) &&
         kernel::stridesOf(op)[packing.axis] == 1;
}

/// Whether every pack of an access starts on a multiple of `lanes` elements.
static bool isAligned(Operation *access, size_t axis, int lanes, SizeFacts &facts) {
  int64_t bytes = elementBytes(access);
  SmallVector<Size> terms{0};
  if (!isa<kernel::AccumulateOp>(access))
    terms = startsOfPacks(access, axis, bytes);
  terms.front() += kernel::addressOf(bufferOf(access));
  return facts.areMultiples(terms, lanes * bytes);
}

Packing choosePacking(const kernel::NestAnalysis &analysis, SizeFacts &facts, bool isAcrossRows,
                      std::optional<int> mostLanes) {
  kernel::NestOp nest = analysis.nest();
  Packing packing = singleElements(nest, isAcrossRows);
  if (!nest.getOps<kernel::TotalOp>().empty())
    return packing;
  packing.lanes = mostLanes.value_or(lanesFor(nest, packing.axis));
  // A size that varies gets two classes, not one for each power of two.
  Size inner = (isAcrossRows ? nest.getRows() : nest.getColumns()).back().substitute(facts.fixed());
  while (packing.lanes > 1 && !facts.areMultiples({&inner, 1}, packing.lanes))
    packing.lanes = inner.constant() ? packing.lanes / 2 : 1;
  if (packing.lanes == 1)
    return packing;
  packing.vectors = valuesAlong(
      nest, packing.axis, [&](Operation *op) { return isBoundBetweenPacks(op, packing, facts); });

  for (Operation &op : *nest.getBody()) {
    if (!isContiguous(&op, packing))
      continue;
    if (isOfBits(&op)) {
      // A pack has at most eight lanes, so an aligned one lies within a byte.
      if (facts.areMultiples(startsOfPacks(&op, packing.axis, 1), packing.lanes))
        packing.accessLanes[&op] = packing.lanes;
      continue;
    }
    int lanes = std::min(packing.lanes, kAccessBytes / elementBytes(&op));
    if (isAligned(&op, packing.axis, lanes, facts))
      packing.accessLanes[&op] = lanes;
    else if (isSwept(&op, packing.axis) && !isWeight(&op))
      return singleElements(nest, isAcrossRows); // These keep a warp's accesses together.
  }
  return packing;
}

} // namespace nf::ptx
