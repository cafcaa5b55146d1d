#include "NestEmitter.h"

#include "Elements.h"
#include "LoopOrder.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"
#include "normfuse/Support/Layout.h"

using namespace mlir;

namespace nf {
namespace {

using Loops = SmallVector<int64_t>;

Loops without(ArrayRef<int64_t> loops, ArrayRef<int64_t> removed) {
  return llvm::filter_to_vector(loops,
                                [&](int64_t loop) { return !llvm::is_contained(removed, loop); });
}

class NestEmitter {
public:
  NestEmitter(FusedOp region, kernel::LaunchOp launch, MemoryMap &memory)
      : region_(region), launch_(launch), memory_(memory),
        builder_(OpBuilder::atBlockEnd(launch.getBody())),
        elements_(builder_,
                  {region.getSpace(), region.getColumns(), region.getInputs(), region.getLoc(),
                   region.getSteps()},
                  memory) {}

  void run() {
    nest_ = kernel::NestOp::create(builder_, region_.getLoc(), Shape(), Shape(), nullptr);
    nest_.setInOrder(region_.getSteps().has_value());
    builder_.createBlock(&nest_.getRegion());

    // Memory whose layout is given decides the order of the loops, and new memory follows that.
    SmallVector<OpResult> unplaced;
    for (OpResult result : region_.getResults()) {
      if (memory_.contains(result)) {
        store(result);
        continue;
      }
      ReduceOp reduction = unfinished(result);
      (void)(reduction ? elements_.inputOf(reduction) : elements_.member(yielded(result)));
      unplaced.push_back(result);
    }
    chooseOrder();
    for (OpResult result : unplaced) {
      if (ReduceOp reduction = unfinished(result)) {
        leavePartial(result, reduction);
      } else {
        place(result, 1);
        store(result);
      }
    }
    if (region_.getColumns().empty())
      updateLast();
    setLoops(nest_, region_.getSpace(), order_);
  }

private:
  /// The old value of a state may serve other results of a map too.
  void updateLast() {
    Block &body = *nest_.getBody();
    for (kernel::StoreOp store : llvm::to_vector(body.getOps<kernel::StoreOp>()))
      if (llvm::any_of(body.getOps<kernel::LoadOp>(), [&](kernel::LoadOp load) {
            return load.getBuffer() == store.getBuffer() && store->isBeforeInBlock(load);
          }))
        store->moveBefore(&body, body.end());
  }

  void chooseOrder() {
    Block &body = *nest_.getBody();
    Loops rows =
        without(llvm::to_vector(llvm::seq(std::ssize(region_.getSpace()))), region_.getColumns());
    order_ = {Loops(region_.getBatch()), sortByStride(body, without(rows, region_.getBatch())),
              sortByStride(body, region_.getSegments()),
              sortByStride(body, without(region_.getColumns(), region_.getSegments()))};
    if (region_.getSplit())
      std::swap(order_.batch, order_.rows);
  }

  Value yielded(OpResult result) {
    return region_.getBody()->getTerminator()->getOperand(result.getResultNumber());
  }
  Index indexOf(OpResult result) { return indexAlong(loopsOfResult(yielded(result))); }

  Loops reducedRows(ReduceOp op) { return without(reducedLoops(op), region_.getColumns()); }

  ReduceOp unfinished(OpResult result) {
    auto op = yielded(result).getDefiningOp<ReduceOp>();
    if (!op || region_.getSteps())
      return {};
    return region_.getSplit() || !reducedRows(op).empty() ? op : ReduceOp();
  }

  Memory &place(OpResult result, const Size &copies) {
    return memory_[result] = allocate(launch_, result, yielded(result), order_.all(), copies);
  }

  Memory &allocatePartial(OpResult result, ReduceKind kind, const Size &count) {
    Memory &memory = place(result, count * kernel::numbersPerPartial(kind));
    memory.partial = {kind, count, product(shapeOf(result))};
    return memory;
  }

  void leavePartial(OpResult result, ReduceOp op) {
    Loops across = reducedRows(op);
    bool isColumnSum =
        across == reducedLoops(op) && llvm::is_contained(loopsOf(op), region_.getColumns().front());
    if (!region_.getSplit() && !isColumnSum && rankOf(result) != 0)
      return storeEachRow(result, op);

    // The mean and the spread of a value come from the same partial results.
    ReduceKind kind = kernel::partialKindOf(op.getKind());
    auto [twin, isFirst] = partials_.try_emplace(
        {kind, elements_.inputOf(op).getImpl(), reducedLoops(op), loopsOfResult(op)}, result);
    if (!isFirst) {
      Memory shared = memory_.at(twin->second);
      shared.partial->kind = op.getKind();
      memory_[result] = std::move(shared);
      return;
    }

    nest_.setWorkers(("workers." + launch_.getName()).str());
    Size count = Size::symbol(nest_.getWorkersAttr().str());
    for (int64_t loop : region_.getBatch())
      count *= llvm::is_contained(across, loop) ? region_.getSpace()[loop] : 1;
    Value buffer = allocatePartial(result, op.getKind(), count).buffer;
    if (region_.getSplit())
      kernel::PartialOp::create(builder_, op.getLoc(), kind, elements_.inputOf(op), buffer);
    else
      kernel::AccumulateOp::create(builder_, op.getLoc(), kind, elements_.alongColumns(op), buffer,
                                   /*per_row=*/!isColumnSum);
  }

  /// The rows that a reduction crosses stand in for workers.
  void storeEachRow(OpResult result, ReduceOp op) {
    Loops across = reducedRows(op);
    const Memory &memory =
        allocatePartial(result, op.getKind(), countAlong(region_.getSpace(), across));
    LinearForm at = elements_.positionIn(memory, indexOf(result));
    Size stride = memory.partial->pitch;
    for (int64_t loop : llvm::reverse(across))
      at.strides[loop] = std::exchange(stride, stride * region_.getSpace()[loop]);
    kernel::StoreOp::create(builder_, op.getLoc(), elements_.alongColumns(op), memory.buffer,
                            at.offset, at.strides);
  }

  void store(OpResult result) { elements_.store(yielded(result), memory_.at(result)); }

  FusedOp region_;
  kernel::LaunchOp launch_;
  MemoryMap &memory_;
  OpBuilder builder_;
  Elements elements_;
  kernel::NestOp nest_;
  LoopOrder order_;
  std::map<std::tuple<ReduceKind, void *, Loops, Loops>, Value> partials_;
};

} // namespace

kernel::BufferType bufferTypeOf(TensorType type) {
  MLIRContext *context = type.getContext();
  bool isByte = byteWidth(dtypeOf(type.getElementType())) == 1;
  return kernel::BufferType::get(context,
                                 isByte ? IntegerType::get(context, 8) : type.getElementType());
}

Memory allocate(kernel::LaunchOp launch, Value result, Value member, ArrayRef<int64_t> loops,
                const Size &copies) {
  ArrayRef<Size> shape = shapeOf(result);
  std::vector<int> order = Layout::rowMajor(static_cast<int>(shape.size())).order;
  if (llvm::none_of(result.getUsers(), llvm::IsaPred<ReshapeOp>)) {
    Loops own = loopsOfResult(member);
    auto depth = [&](int axis) { return std::pair(llvm::find(loops, own[axis]), axis); };
    llvm::sort(order, [&](int a, int b) { return depth(a) < depth(b); });
  }
  OpBuilder outside(launch);
  Value buffer = kernel::AllocOp::create(outside, member.getLoc(), bufferTypeOf(typeOf(result)),
                                         copies * product(shape));
  std::vector<Size> strides = Layout::dense(order).stridesFor(shape);
  return {buffer, Shape(strides.begin(), strides.end())};
}

void emitNest(FusedOp region, kernel::LaunchOp launch, MemoryMap &memory) {
  NestEmitter(region, launch, memory).run();
}

} // namespace nf
