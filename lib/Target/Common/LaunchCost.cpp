#include "LaunchCost.h"

#include "normfuse/Dialect/Kernel/IR/Chain.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace nf {

template <typename Op>
static Size partialBytes(Op op) {
  return kernel::bytesOf(op.getBuffer(), kernel::numbersPerPartial(op.getKind()));
}

static bool changesAlong(Value value, size_t axis) {
  Operation *op = value.getDefiningOp();
  ArrayRef<Size> strides = op ? kernel::stridesOf(op) : ArrayRef<Size>();
  return (!strides.empty() && strides[axis] != 0) ||
         (op &&
          llvm::any_of(op->getOperands(), [&](Value used) { return changesAlong(used, axis); }));
}

/// How many different elements a load, store or total touches.
static Size elementsTouched(kernel::NestOp nest, Operation *op) {
  Size count = 1;
  auto axes = llvm::concat<const Size>(nest.getRows(), nest.getColumns());
  auto load = dyn_cast<kernel::LoadOp>(op);
  for (auto [axis, size, stride] :
       llvm::zip(llvm::seq(kernel::stridesOf(op).size()), axes, kernel::stridesOf(op)))
    if (stride != 0 || (load && load.getPick() && changesAlong(load.getPick(), axis)))
      count *= size;
  return count;
}

static Size termsOf(kernel::CollectOp op) {
  return elementsTouched(cast<kernel::NestOp>(op->getParentOp()), op) *
         op.getOrder().getDefiningOp<kernel::AllocOp>().getCount();
}

static Size bytesMoved(const kernel::NestAnalysis &analysis, Operation *op, const Size &workers) {
  kernel::NestOp nest = analysis.nest();
  if (auto load = dyn_cast<kernel::LoadOp>(op))
    return kernel::bytesOf(load.getBuffer(), elementsTouched(nest, op));
  if (auto sum = dyn_cast<kernel::CollectOp>(op))
    return kernel::bytesOf(sum.getBuffer(), termsOf(sum));
  if (auto store = dyn_cast<kernel::StoreOp>(op))
    return kernel::bytesOf(store.getBuffer(), elementsTouched(nest, op));
  if (auto total = dyn_cast<kernel::TotalOp>(op))
    return elementsTouched(nest, op) * total.getCount() * partialBytes(total);
  if (auto sum = dyn_cast<kernel::AccumulateOp>(op))
    return workers * analysis.batchCount() * (sum.getPerRow() ? 1 : analysis.width()) *
           partialBytes(sum);
  if (auto sum = dyn_cast<kernel::PartialOp>(op))
    return workers * analysis.rowCount() * partialBytes(sum);
  return 0;
}

static Size flops(const kernel::NestAnalysis &analysis, Operation *op) {
  if (auto total = dyn_cast<kernel::TotalOp>(op))
    return elementsTouched(analysis.nest(), op) * total.getCount();
  if (auto sum = dyn_cast<kernel::AccumulateOp>(op))
    return analysis.rowCount() * (sum.getPerRow() ? 1 : analysis.width());
  if (auto sum = dyn_cast<kernel::CollectOp>(op))
    return termsOf(sum);
  if (isa<kernel::ReduceOp, kernel::PartialOp>(op))
    return analysis.rowCount() * analysis.width();
  if (isa<kernel::SumOp>(op) && op->getParentOfType<kernel::ProductOp>())
    return 2 * analysis.rowCount() * analysis.width() *
           kernel::Product(op->getParentOfType<kernel::ProductOp>()).k();
  // A selection counts by its comparison, so that a ReLU is one operation.
  if (isa<arith::CmpFOp>(op) && op->getParentOfType<kernel::ProductOp>())
    return analysis.levelOf(op->getResult(0)) == kernel::Level::Tile
               ? analysis.rowCount() * analysis.width()
               : 0;
  if (!isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
      isa<arith::ConstantOp, arith::ExtFOp, arith::TruncFOp, arith::SelectOp>(op) ||
      !op->getResult(0).getType().isFloat())
    return 0;
  kernel::Level level = analysis.levelOf(op->getResult(0));
  return (isa<math::FmaOp>(op) ? 2 : 1) * (variesByRow(level) ? analysis.rowCount() : 1) *
         (variesByColumn(level) ? analysis.width() : 1);
}

/// Masked loads from one buffer are the pieces of a concat or a shift: together, one pass over it.
static bool repeatsAnother(kernel::LoadOp load) {
  auto loads = load->getBlock()->getOps<kernel::LoadOp>();
  return load.getMask() && !load.getPick() && llvm::any_of(loads, [&](kernel::LoadOp other) {
           return other.getBuffer() == load.getBuffer() &&
                  other.getStridesAttr() == load.getStridesAttr() &&
                  (!other.getMask() || other->isBeforeInBlock(load));
         });
}

/// The products of a chain. Each matrix counts as read once.
static void describeProducts(kernel::ChainOp op, Launch &launch) {
  kernel::Chain chain(op);
  SmallVector<kernel::MatrixOp> read;
  for (kernel::MatrixOp matrix : op.getOps<kernel::MatrixOp>()) {
    Size width = static_cast<int64_t>(matrix.getWidth());
    // The two matrices of a score make one product.
    launch.flops += (matrix->isBeforeInBlock(chain.middle) ? 1 : 2) * width * chain.elementCount();
    if (llvm::none_of(read, std::bind_front(kernel::isSameMatrix, matrix)))
      launch.bytesMoved +=
          kernel::bytesOf(matrix.getBuffer(), width * elementsTouched(chain.middle, matrix));
    read.push_back(matrix);
  }
}

void describeCost(kernel::LaunchOp op, const Size &workers, Launch &launch) {
  if (kernel::ChainOp chain = kernel::chainOf(op))
    describeProducts(chain, launch);
  for (auto sort : op.getOps<kernel::SortOp>())
    launch.bytesMoved += kernel::bytesOf(sort.getIndices(), sort.getCount()) +
                         kernel::bytesOf(sort.getOrder(), sort.getCount() + sort.getLimit() + 1);
  std::set<int> lines;
  op.walk([&](kernel::NestOp nest) {
    kernel::NestAnalysis analysis(nest);
    for (Operation &inner : *nest.getBody()) {
      if (auto load = dyn_cast<kernel::LoadOp>(inner); load && repeatsAnother(load))
        continue;
      launch.bytesMoved += bytesMoved(analysis, &inner, workers);
      Size work = flops(analysis, &inner);
      launch.flops += work;
      auto place = inner.getLoc()->findInstanceOf<FileLineColLoc>();
      if (place && work != 0)
        lines.insert(static_cast<int>(place.getLine()));
    }
  });
  launch.lines.assign(lines.begin(), lines.end());
}

} // namespace nf
