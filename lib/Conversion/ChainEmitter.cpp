#include "ChainEmitter.h"

#include "Elements.h"
#include "LoopOrder.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"

using namespace mlir;

namespace nf {
namespace {

Index indexOf(Value value) {
  SmallVector<int64_t> loops(shapeOf(value).size(), kNoLoop);
  for (int64_t axis : longAxes(shapeOf(value)))
    loops[axis] = axis;
  return indexAlong(loops);
}

class ChainEmitter {
public:
  ChainEmitter(FusedChainOp op, kernel::LaunchOp launch, MemoryMap &memory)
      : op_(op), launch_(launch), memory_(memory),
        builder_(OpBuilder::atBlockEnd(launch.getBody())) {
    for (DotOp dot : op.getOps<DotOp>())
      (dot.getTile() == Tile::Result ? scores_ : outputs_).push_back(dot);
    chooseAxes();
  }

  void run() {
    auto chain = kernel::ChainOp::create(builder_, op_.getLoc(), op_.getDiagonalAttr());
    builder_.createBlock(&chain.getRegion());
    for (DotOp score : scores_) {
      bool isSwapped = isAlongColumns(score.getLhs());
      emitMatrix(score, score->getOperand(isSwapped ? 1 : 0));
      emitMatrix(score, score->getOperand(isSwapped ? 0 : 1));
    }
    emitMiddle();
    for (DotOp output : outputs_) {
      emitMatrix(output, matrixOf(output));
      emitEpilogue(output);
    }
  }

private:
  using Axes = SmallVector<JoinedLoops, 4>;

  static Value matrixOf(DotOp output) {
    return output.getTile() == Tile::Lhs ? output.getRhs() : output.getLhs();
  }
  static Value feedOf(DotOp output) {
    return output.getTile() == Tile::Lhs ? output.getLhs() : output.getRhs();
  }
  static bool isAlongColumns(Value matrix) { return shapeOf(matrix).end()[-2] != 1; }

  /// With one query, the heads that share its keys take its place as the rows of a tile.
  void chooseAxes() {
    DotOp score = scores_.front();
    ArrayRef<Size> tile = shapeOf(score);
    ArrayRef<Size> keys = shapeOf(isAlongColumns(score.getLhs()) ? score.getLhs() : score.getRhs());
    int64_t queries = std::ssize(tile) - 3;
    Axes group;
    for (int64_t axis : longAxes(tile.take_front(queries)))
      (keys[axis] == 1 ? group : batch_).push_back({tile[axis], axis});
    if (tile[queries] != 1 || group.empty() || op_.getDiagonal())
      group.push_back({tile[queries], queries});
    rows_ = batch_;
    rows_.append(group);
    columns_ = {tile[queries + 1], queries + 1};
  }

  Elements elementsIn(ArrayRef<Size> space) {
    return {builder_, {space, {}, op_.getInputs(), op_.getLoc()}, memory_};
  }

  void emitMatrix(DotOp dot, Value matrix) {
    Shape space = dot.getDomain();
    Value source = matrix;
    Index index = indexOf(matrix);
    for (Operation *view; (view = source.getDefiningOp()); source = view->getOperand(0))
      index = indexOfOperand(view->getOpOperand(0), index);
    const Memory &memory = memory_.at(op_.getInputs()[cast<BlockArgument>(source).getArgNumber()]);
    LinearForm at = elementsIn(space).positionIn(memory, index);
    Shape strides;
    for (const JoinedLoops &axis : rows_)
      strides.push_back(at.strides[axis.fastest]);
    strides.push_back(at.strides[columns_.fastest]);
    kernel::MatrixOp::create(builder_, dot.getLoc(), memory.buffer, at.offset, strides,
                             *space.back().constant(), at.strides.back(), isAlongColumns(matrix));
  }

  void emitNest(ArrayRef<Size> space, const Axes &rows, const JoinedLoops &columns,
                function_ref<void(Elements &)> emitBody) {
    auto nest = kernel::NestOp::create(builder_, op_.getLoc(), Shape(), Shape(), nullptr);
    OpBuilder::InsertionGuard guard(builder_);
    builder_.createBlock(&nest.getRegion());
    Elements elements = elementsIn(space);
    emitBody(elements);
    setAxes(nest, rows, columns);
    nest.setBatchAxes(batch_.size());
  }

  Value sum(DotOp dot, size_t index) {
    return kernel::SumOp::create(builder_, dot.getLoc(), dot.getType().getElementType(), index);
  }

  void emitMiddle() {
    emitNest(shapeOf(scores_.front()), rows_, columns_, [&](Elements &elements) {
      auto element = [&](Value value) { return elements.emit(value, indexOf(value)); };
      for (auto [index, score] : llvm::enumerate(scores_))
        elements.define(score, sum(score, index));
      if (!op_.getOps<ReduceOp>().empty())
        for (WeightOp weight : op_.getOps<WeightOp>())
          elements.define(weight, kernel::WeightOp::create(builder_, weight.getLoc(),
                                                           element(weight.getLhs())));
      for (DotOp output : outputs_)
        kernel::FeedOp::create(builder_, output.getLoc(), element(feedOf(output)));
    });
  }

  /// What comes from the statistics alone is stored with the first output.
  DotOp outputBehind(Value yielded) {
    DenseSet<Value> behind = valuesBehind(yielded);
    auto *found = llvm::find_if(outputs_, [&](DotOp output) { return behind.contains(output); });
    return found == outputs_.end() ? outputs_.front() : *found;
  }

  void emitEpilogue(DotOp output) {
    Shape space = output.getDomain();
    Axes rows = rows_;
    if (!isAlongColumns(matrixOf(output))) {
      rows = batch_;
      rows.push_back(columns_);
    }
    JoinedLoops width{space.back(), space.back() == 1 ? kNoLoop : std::ssize(space) - 1};
    emitNest(space, rows, width, [&](Elements &elements) {
      elements.define(output, sum(output, 0));
      for (ReduceOp statistic : op_.getOps<ReduceOp>())
        elements.define(statistic, kernel::StatisticOp::create(builder_, statistic.getLoc(),
                                                               statistic.getType().getElementType(),
                                                               statistic.getKind()));
      for (auto [result, yielded] :
           llvm::zip_equal(op_.getResults(), op_.getBody()->getTerminator()->getOperands())) {
        if (outputBehind(yielded) != output)
          continue;
        if (!memory_.contains(result))
          memory_[result] = allocate(launch_, result, yielded, loopsOfResult(yielded), 1);
        elements.store(yielded, memory_.at(result));
      }
    });
  }

  FusedChainOp op_;
  kernel::LaunchOp launch_;
  MemoryMap &memory_;
  OpBuilder builder_;
  SmallVector<DotOp> scores_, outputs_;
  Axes batch_, rows_; ///< The rows start with the batch.
  JoinedLoops columns_;
};

} // namespace

void emitChain(FusedChainOp op, kernel::LaunchOp launch, MemoryMap &memory) {
  ChainEmitter(op, launch, memory).run();
}

} // namespace nf
