#include "ProductEmitter.h"

#include "Elements.h"
#include "LoopOrder.h"

using namespace mlir;

namespace nf {
namespace {

class ProductEmitter {
public:
  ProductEmitter(FusedMatmulOp op, kernel::LaunchOp launch, MemoryMap &memory)
      : op_(op), launch_(launch), memory_(memory),
        builder_(OpBuilder::atBlockEnd(launch.getBody())), results_(op.getResults()) {}

  void run() {
    auto product = kernel::ProductOp::create(builder_, op_.getLoc());
    builder_.createBlock(&product.getRegion());
    kernel::NestOp lhs = emitPart(op_.getLhs(), op_.getLhsInputs(), /*feeds=*/1);
    kernel::NestOp rhs = emitPart(op_.getRhs(), op_.getRhsInputs(), op_.getSums());
    kernel::NestOp epilogue = emitPart(op_.getEpilogue(), op_.getEpilogueInputs(), /*feeds=*/0);

    auto batch = llvm::filter_to_vector(llvm::seq(std::ssize(op_.getSpace())), [&](int64_t loop) {
      return !llvm::is_contained(
          llvm::concat<const int64_t>(op_.getRows(), op_.getColumns(), op_.getDepth()), loop);
    });
    Axes outer = joined(product, batch), depth = joined(product, op_.getDepth());
    Axis m = takeFastest(joined(product, op_.getRows()), outer);
    Axis n = takeFastest(joined(product, op_.getColumns()), outer);
    if (op_.getSums() == 1 && isBetterSwapped(epilogue, m, n)) {
      rhs->moveBefore(lhs);
      std::swap(lhs, rhs);
      std::swap(m, n);
    }
    auto rowsAlong = [&](const Axis &axis) {
      Axes rows = outer;
      rows.push_back(axis);
      return rows;
    };
    setAxes(lhs, rowsAlong(m), depth);
    setAxes(rhs, rowsAlong(n), depth);
    setAxes(epilogue, rowsAlong(m), n);
  }

private:
  using Axis = JoinedLoops;
  using Axes = SmallVector<Axis, 4>;

  kernel::NestOp emitPart(Region &region, ValueRange inputs, size_t feeds) {
    auto nest = kernel::NestOp::create(builder_, op_.getLoc(), Shape(), Shape(), nullptr);
    OpBuilder::InsertionGuard guard(builder_);
    builder_.createBlock(&nest.getRegion());
    Elements elements(builder_, {op_.getSpace(), op_.getDepth(), inputs, op_.getLoc()}, memory_);
    OperandRange yielded = region.front().getTerminator()->getOperands();
    for (Value operand : yielded.take_front(feeds))
      kernel::FeedOp::create(builder_, operand.getLoc(), elements.member(operand));
    for (Value value : yielded.drop_front(feeds)) {
      Value result = results_.front();
      results_ = results_.drop_front();
      if (!memory_.contains(result))
        memory_[result] = allocate(launch_, result, value,
                                   llvm::to_vector(llvm::seq(std::ssize(op_.getSpace()))), 1);
      elements.store(value, memory_.at(result));
    }
    return nest;
  }

  static bool hasUnitStride(Operation *scope, const Axis &axis, bool storesOnly) {
    WalkResult walk = scope->walk([&](Operation *op) {
      bool counts = isa<kernel::StoreOp>(op) || (!storesOnly && isa<kernel::LoadOp>(op));
      return counts && axis.fastest != kNoLoop && kernel::stridesOf(op)[axis.fastest] == 1
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    });
    return walk.wasInterrupted();
  }

  /// Joins the loops that every op steps through as one. An axis with a unit stride comes last.
  Axes joined(kernel::ProductOp product, ArrayRef<int64_t> loops) {
    Axes axes;
    for (int64_t loop : loops)
      axes.push_back({op_.getSpace()[loop], loop});
    auto joinOnce = [&] {
      for (Axis &slow : axes) {
        for (Axis &fast : axes) {
          auto steps = [&](kernel::NestOp nest) { return stepsAsOne(nest, slow, fast); };
          if (&slow != &fast && llvm::all_of(product.getOps<kernel::NestOp>(), steps)) {
            fast.size *= slow.size;
            axes.erase(&slow);
            return true;
          }
        }
      }
      return false;
    };
    while (joinOnce()) {
    }
    auto *unit = llvm::find_if(
        axes, [&](const Axis &axis) { return hasUnitStride(product, axis, /*storesOnly=*/false); });
    if (unit != axes.end())
      std::rotate(unit, unit + 1, axes.end());
    return axes;
  }

  /// The others join the batch.
  static Axis takeFastest(Axes axes, Axes &batch) {
    Axis fastest = axes.empty() ? Axis{1, kNoLoop} : axes.pop_back_val();
    batch.append(axes);
    return fastest;
  }

  /// Vectors run along N, so a result should be dense there. A matrix times a vector has one row.
  static bool isBetterSwapped(kernel::NestOp epilogue, const Axis &m, const Axis &n) {
    if (m.fastest == kNoLoop || n.fastest == kNoLoop)
      return n.fastest == kNoLoop;
    return hasUnitStride(epilogue, m, /*storesOnly=*/true) &&
           !hasUnitStride(epilogue, n, /*storesOnly=*/true);
  }

  FusedMatmulOp op_;
  kernel::LaunchOp launch_;
  MemoryMap &memory_;
  OpBuilder builder_;
  ValueRange results_; ///< Those not yet stored.
};

} // namespace

void emitProduct(FusedMatmulOp op, kernel::LaunchOp launch, MemoryMap &memory) {
  ProductEmitter(op, launch, memory).run();
}

} // namespace nf
