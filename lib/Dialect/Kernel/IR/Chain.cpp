#include "normfuse/Dialect/Kernel/IR/Chain.h"

using namespace mlir;

namespace nf::kernel {

Chain::Chain(ChainOp op) : middle(*op.getOps<NestOp>().begin()), diagonal(op.getDiagonal()) {
  for (Operation *at = &op.getBody()->front(); at != middle; at = at->getNextNode()->getNextNode())
    scores.push_back({cast<MatrixOp>(at), cast<MatrixOp>(at->getNextNode())});
  for (auto [feed, epilogue] :
       llvm::zip_equal(middle.getOps<FeedOp>(), llvm::drop_begin(op.getOps<NestOp>())))
    outputs.push_back({feed, cast<MatrixOp>(epilogue->getPrevNode()), epilogue});
  for (WeightOp found : middle.getOps<WeightOp>())
    weight = found;
  batch = middle.getRows().take_front(middle.getBatchAxes());
  group = middle.getRows().drop_front(middle.getBatchAxes()).drop_back();
  m = middle.getRows().back();
  n = middle.getColumns().front();
}

Size Chain::elementCount() const {
  Size all = m * n;
  if (diagonal) {
    Size side = max(n - 1 - *diagonal, 0);
    all = max(all - floorDiv(side * (side + 1), 2), floorDiv(all, 2));
  }
  return batchCount() * groupCount() * all;
}

/// A letter for each op: M for a matrix, N for a nest.
static std::string outlineOf(ChainOp op) {
  std::string letters;
  for (Operation &part : *op.getBody())
    letters += isa<MatrixOp>(part) ? 'M' : isa<NestOp>(part) ? 'N' : '?';
  return letters;
}

static LogicalResult verifyOutline(ChainOp op) {
  std::string letters = outlineOf(op);
  StringRef rest = letters;
  size_t outputs = 0;
  bool hasScores = rest.consume_front("MMN") || rest.consume_front("MMMMN");
  while (rest.consume_front("MN"))
    ++outputs;
  if (!hasScores || !rest.empty() || outputs < 1 || outputs > 3)
    return op.emitOpError("must hold one or two scores, a middle, and one to three outputs");
  NestOp middle = *op.getOps<NestOp>().begin();
  if (middle.getBatchAxes() >= middle.getRows().size() || middle.getColumns().size() != 1 ||
      llvm::range_size(middle.getOps<FeedOp>()) != outputs || !middle.getOps<StoreOp>().empty())
    return op.emitOpError("needs a middle with M, N, no store, and a feed for each output");
  for (NestOp nest : op.getOps<NestOp>())
    if (!NestAnalysis(nest).isMap() || !nest.getOps<TotalOp>().empty())
      return nest.emitOpError("is in a chain, so it has no reduction and no total");
  return success();
}

static LogicalResult verifyMatrix(MatrixOp matrix, const Chain &chain) {
  ArrayRef<Size> strides = matrix.getStrides();
  if (strides.size() != chain.batch.size() + chain.group.size() + 2 || matrix.getWidth() == 0 ||
      elementTypeOf(matrix.getBuffer()) != chain.feedType())
    return matrix.emitOpError("needs a stride for each axis, a width, and the type of the feeds");
  ArrayRef<Size> still = matrix.getAlongColumns()
                             ? strides.drop_front(chain.batch.size()).drop_back()
                             : strides.take_back();
  if (llvm::any_of(still, [](const Size &stride) { return stride != 0; }))
    return matrix.emitOpError("moves along both the rows and the columns");
  return success();
}

LogicalResult ChainOp::verifyRegions() {
  if (failed(verifyOutline(*this)))
    return failure();
  Chain chain(*this);
  for (MatrixOp matrix : getOps<MatrixOp>())
    if (failed(verifyMatrix(matrix, chain)))
      return failure();
  for (auto [left, right] : chain.scores)
    if (left.getAlongColumns() || !right.getAlongColumns() || left.getWidth() != right.getWidth())
      return emitOpError("needs a matrix along the rows, then one as wide along the columns");
  for (Chain::Output output : chain.outputs) {
    Shape rows(output.isSummedDown() ? chain.batch : chain.middle.getRows());
    if (output.isSummedDown())
      rows.push_back(chain.n);
    Size width = static_cast<int64_t>(output.matrix.getWidth());
    if (output.epilogue.getRows() != ArrayRef(rows) ||
        output.epilogue.getColumns() != ArrayRef(width) ||
        output.feed.getValue().getType() != chain.feedType())
      return emitOpError("has an output whose sizes or type disagree");
    if (chain.weight ? output.isSummedDown() || chain.outputs.size() > 1
                     : !output.epilogue.getOps<StatisticOp>().empty())
      return emitOpError("has statistics only with a weight, and then one output, summed over N");
  }
  return success();
}

} // namespace nf::kernel
