#include "normfuse/Dialect/Kernel/IR/KernelOps.h"

#include "normfuse/Dialect/Kernel/IR/Chain.h"
#include "normfuse/Dialect/Kernel/IR/Scan.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "normfuse/Dialect/Kernel/IR/KernelDialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "normfuse/Dialect/Kernel/IR/KernelTypes.cpp.inc"
#define GET_OP_CLASSES
#include "normfuse/Dialect/Kernel/IR/KernelOps.cpp.inc"

namespace nf::kernel {

void KernelDialect::initialize() {
  addTypes<BufferType>();
  addOperations<
#define GET_OP_LIST
#include "normfuse/Dialect/Kernel/IR/KernelOps.cpp.inc"
      >();
}

Size bytesOf(Value buffer, const Size &count) {
  unsigned bits = elementTypeOf(buffer).getIntOrFloatBitWidth();
  return bits == 1 ? ceilDiv(count, 8) : count * (bits / 8);
}

Size addressOf(Value buffer) {
  auto argument = dyn_cast<BlockArgument>(buffer);
  if (!argument)
    return 0;
  auto function = cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
  auto address = function.getArgAttrOfType<SizeAttr>(argument.getArgNumber(), kAddressAttribute);
  return address ? address.getValue() : Size::symbol("unknown.address");
}

ArrayRef<Size> stridesOf(Operation *op) {
  auto strides = op->getAttrOfType<SizesAttr>("strides");
  return strides ? strides.getValue() : ArrayRef<Size>();
}

Size offsetOf(Operation *op) { return op->getAttrOfType<SizeAttr>("offset").getValue(); }

static LogicalResult verifyPosition(Operation *op) {
  auto nest = cast<NestOp>(op->getParentOp());
  size_t axes = nest.getRows().size() + nest.getColumns().size();
  if (stridesOf(op).size() != axes)
    return op->emitOpError("needs a stride for each of the nest's ") << axes << " axes";
  return success();
}

LogicalResult IndexOp::verify() { return verifyPosition(*this); }
LogicalResult CollectOp::verify() { return verifyPosition(*this); }
LogicalResult LoadOp::verify() {
  if (getPick() && (!getMask() || !getPitch() || getType().isInteger(1)))
    return emitOpError("has a pick, so it needs a mask and a pitch, and cannot be of bits");
  return verifyPosition(*this);
}
LogicalResult StoreOp::verify() { return verifyPosition(*this); }
LogicalResult TotalOp::verify() { return verifyPosition(*this); }

LogicalResult CarryOp::verify() {
  auto nest = cast<NestOp>((*this)->getParentOp());
  if (!nest.getInOrder() || nest.getRows().empty())
    return emitOpError("needs a nest whose rows are in order");
  auto passes = llvm::count_if(getResult().getUses(), [](OpOperand &use) {
    return isa<PassOp>(use.getOwner()) && use.getOperandNumber() == 1;
  });
  return passes == 1 ? success() : emitOpError("needs exactly one kernel.pass");
}

static LogicalResult verifyScan(NestOp nest, const NestAnalysis &analysis) {
  if (nest.getRows().size() > 1 || nest.getWorkers() || nest.getSegmentAxes() != 0 ||
      !isa<LaunchOp>(nest->getParentOp()) ||
      llvm::any_of(*nest.getBody(),
                   llvm::IsaPred<ReduceOp, AccumulateOp, PartialOp, TotalOp, CollectOp>))
    return nest.emitOpError("is in order, so it has one row axis at most, and no reduction");
  Scan scan(analysis);
  auto isLate = [&](Value value) {
    return value.getDefiningOp<LastOp>() ||
           llvm::is_contained(scan.afterRows.ops, value.getDefiningOp());
  };
  for (auto [carry, passed] : llvm::zip_equal(scan.carries, scan.passed))
    if (!passed || variesByRow(analysis.levelOf(carry.getInitial())) ||
        isLate(carry.getInitial()) || isLate(passed) ||
        (carry.getShared() && (variesByColumn(analysis.levelOf(passed)) ||
                               variesByColumn(analysis.levelOf(carry.getInitial())))))
      return carry.emitOpError("is given a value that is not known there");
  for (StoreOp store : scan.inEachRow.stores)
    if (isLate(store.getValue()))
      return store.emitOpError("runs in each row, but its value is known only after the last");
  for (StoreOp store : scan.afterRows.stores)
    if (variesByRow(analysis.levelOf(store.getValue())))
      return store.emitOpError("runs after the last row, but its value varies by row");
  return success();
}

static LogicalResult verifyReductions(NestOp nest, const NestAnalysis &analysis) {
  for (ReduceOp op : nest.getOps<ReduceOp>())
    if (isMoment(op.getKind()) || (op.getPerSegment() && nest.getSegmentAxes() == 0))
      return op.emitOpError(
          "cannot be a spread or a mean, nor per segment in a nest with no segments");
  for (AccumulateOp op : analysis.accumulations())
    if (op.getKind() == ReduceKind::Mean || (isMoment(op.getKind()) && op.getPerRow()))
      return op.emitOpError("cannot be a mean, nor a spread per row");
  for (PartialOp op : analysis.partials())
    if (op.getKind() == ReduceKind::Mean)
      return op.emitOpError("cannot be a mean");
  if (!analysis.partials().empty() && (!analysis.accumulations().empty() || analysis.hasReduce()))
    return nest.emitOpError("cannot split its rows and also reduce or accumulate");
  if ((analysis.accumulations().empty() && analysis.partials().empty()) ==
      nest.getWorkers().has_value())
    return nest.emitOpError("must name its workers exactly if it leaves partial results");
  return success();
}

LogicalResult NestOp::verifyRegions() {
  if (getSegmentAxes() >= getColumns().size())
    return emitOpError("needs a column axis beside its segment axes");
  if (getBatchAxes() > getRows().size())
    return emitOpError("has more batch axes than row axes");
  if (!isa<ProductOp, ChainOp>((*this)->getParentOp()) &&
      llvm::any_of(*getBody(), llvm::IsaPred<FeedOp, SumOp, WeightOp, StatisticOp>))
    return emitOpError("has a feed or a sum outside a product");
  for (Operation &op : *getBody())
    if (isa<PassOp, LastOp>(op) && !op.getOperands().back().getDefiningOp<CarryOp>())
      return op.emitOpError("must name a kernel.carry");
  NestAnalysis analysis(*this);
  if (getInOrder() && failed(verifyScan(*this, analysis)))
    return failure();
  for (Operation *effect : analysis.rowEffects())
    if (variesByColumn(analysis.levelOf(effect->getOperand(0))))
      return effect->emitOpError("runs once for each row, but its value varies along the row");
  for (StoreOp store : analysis.segmentStores())
    if (analysis.variesWithinSegment(store.getValue()))
      return store.emitOpError("runs once for each segment, but its value varies along it");
  return verifyReductions(*this, analysis);
}

template <typename Op>
static size_t countOf(NestOp nest) {
  return llvm::range_size(nest.getOps<Op>());
}

static LogicalResult verifyParts(ProductOp op, Product product) {
  Shape left(product.batch), right(product.batch);
  left.push_back(product.m);
  right.push_back(product.n);
  if (product.rhs.getRows() != ArrayRef(right) || product.rhs.getColumns() != product.depth ||
      product.epilogue.getRows() != ArrayRef(left) ||
      product.epilogue.getColumns() != ArrayRef(product.n))
    return op.emitOpError("has nests whose sizes disagree");
  for (FeedOp feed : product.rhsFeeds)
    if (feed.getValue().getType() != product.feedType())
      return op.emitOpError("has feeds of different types");
  for (SumOp sum : product.epilogue.getOps<SumOp>())
    if (sum.getIndex() >= product.rhsFeeds.size())
      return sum.emitOpError("has no right feed");
  for (NestOp nest : {product.lhs, product.rhs})
    if (countOf<SumOp>(nest) != 0 ||
        countOf<StoreOp>(nest) != NestAnalysis(nest).rowEffects().size())
      return nest.emitOpError("is an operand, so it takes no sum and stores only for each row");
  return success();
}

LogicalResult ProductOp::verifyRegions() {
  auto nests = llvm::to_vector(getOps<NestOp>());
  auto isPlain = [](NestOp nest) {
    return !nest.getRows().empty() && !nest.getWorkers() && nest.getSegmentAxes() == 0 &&
           countOf<TotalOp>(nest) == 0;
  };
  if (nests.size() != 3 || getBody()->getOperations().size() != 3 || !llvm::all_of(nests, isPlain))
    return emitOpError("must hold three nests, with rows, and with no workers, segments or totals");
  if (countOf<FeedOp>(nests[0]) != 1 || !llvm::is_contained({1U, 2U}, countOf<FeedOp>(nests[1])) ||
      countOf<FeedOp>(nests[2]) + countOf<ReduceOp>(nests[2]) != 0)
    return emitOpError("needs one left feed, one or two right feeds, and a map as its epilogue");
  return verifyParts(*this, Product(*this));
}

LogicalResult LaunchOp::verifyRegions() {
  if (llvm::hasSingleElement(*getBody()) &&
      (productOf(*this) || chainOf(*this) || isa<SortOp>(getBody()->front())))
    return success();
  if (getBody()->empty() || !llvm::all_of(*getBody(), llvm::IsaPred<NestOp>))
    return emitOpError("must hold nests and nothing else, or one product");
  auto isMap = [](NestOp nest) { return NestAnalysis(nest).isMap(); };
  if (!llvm::hasSingleElement(*getBody()) && !llvm::all_of(getOps<NestOp>(), isMap))
    return emitOpError("can hold several nests only if none reduces or accumulates");
  return success();
}

} // namespace nf::kernel
