// Chooses which of the products that nf-chain-products has marked run as one kernel. What cannot
// join a chain is left to the passes for plain products.
#include "../Operands.h"
#include "Outliner.h"

#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace nf {
namespace {

using chains::Candidate;

constexpr int64_t kMaxWidth = 1024;
constexpr size_t kMaxScores = 2, kMaxOutputs = 3;

/// The ops from `operand` back to the scores.
SetVector<Operation *> tileOpsBehind(Value operand, const DenseSet<Value> &tiles) {
  SetVector<Operation *> ops;
  for (SmallVector<Value> work{operand}; !work.empty();) {
    Value value = work.pop_back_val();
    if (tiles.contains(value) && ops.insert(value.getDefiningOp()))
      llvm::append_range(work, value.getDefiningOp()->getOperands());
  }
  return ops;
}

/// A gradient's sum of a tile, as for a temperature or a mask of keys, becomes a product with ones
/// if it takes every key or every query. It is then one more output of a chain.
void sumByProduct(ReduceOp sum, DotOp score) {
  ArrayRef<Size> tile = shapeOf(score), lhs = shapeOf(score.getLhs()),
                 rhs = shapeOf(score.getRhs());
  for (ArrayRef<Size> matrix : {rhs, lhs}) {
    ArrayRef<Size> other = matrix == rhs ? lhs : rhs;
    auto own =
        llvm::filter_to_vector(longAxes(tile), [&](int64_t axis) { return other[axis] == 1; });
    if (own.empty() || !std::ranges::includes(sum.getAxes(), own))
      continue;
    OpBuilder builder(sum);
    Expr x(builder, unnamed(sum.getLoc()), sum.getInput());
    Expr feed = x.convert(score.getLhs().getType().getElementType());
    Shape shape(matrix);
    shape.back() = 1;
    Value ones = feed.constant(1).apply<HoistOp>().broadcast(shape);
    sum.getInputMutable().assign(x.make<DotOp>(feed.value(), ones, ArrayRef<int64_t>(own),
                                               typeOf(x).getElementType(), Tile::Lhs));
    return;
  }
}

void sumByProducts(func::FuncOp function) {
  DenseSet<Value> tiles = tileValues(function), backward = backwardValues(function);
  for (ReduceOp sum : function.getOps<ReduceOp>()) {
    if (sum.getKind() != ReduceKind::Sum || !tiles.contains(sum.getInput()) ||
        !backward.contains(sum))
      continue;
    SetVector<Operation *> ops = tileOpsBehind(sum.getInput(), tiles);
    sumByProduct(sum, cast<DotOp>(*llvm::find_if(ops, llvm::IsaPred<DotOp>)));
  }
}

std::vector<Candidate> findCandidates(func::FuncOp function) {
  DenseSet<Value> tiles = tileValues(function), backward = backwardValues(function);
  std::vector<Candidate> candidates;
  for (DotOp dot : function.getOps<DotOp>()) {
    if (!dot.getTile() || dot.getTile() == Tile::Result)
      continue;
    SetVector<Operation *> ops =
        tileOpsBehind(dot.getTile() == Tile::Lhs ? dot.getLhs() : dot.getRhs(), tiles);
    auto weights = llvm::filter_to_vector(ops, llvm::IsaPred<WeightOp>);
    if (weights.size() != 1)
      continue;
    auto joined = llvm::find_if(candidates, [&](const Candidate &candidate) {
      DotOp first = candidate.outputs.front();
      return candidate.tileOps.contains(weights.front()) &&
             candidate.outputs.size() < kMaxOutputs &&
             backward.contains(first) == backward.contains(dot);
    });
    Candidate &candidate =
        joined != candidates.end()
            ? *joined
            : candidates.emplace_back(Candidate{cast<WeightOp>(weights.front())});
    candidate.outputs.push_back(dot);
    candidate.tileOps.insert_range(ops);
  }
  return candidates;
}

bool fitsOneKernel(const Candidate &candidate) {
  auto scores = llvm::filter_to_vector(candidate.tileOps, llvm::IsaPred<DotOp>);
  auto hasKnownWidth = [](Operation *dot) {
    int64_t width = cast<DotOp>(dot).getDomain().back().constant().value_or(0);
    return width >= 1 && width <= kMaxWidth;
  };
  return scores.size() <= kMaxScores && llvm::all_of(scores, hasKnownWidth) &&
         llvm::all_of(candidate.outputs, hasKnownWidth) &&
         shapeOf(scores.front()->getResult(0)).end()[-2] != 1;
}

struct FormChainsPass : PrimitivePass<FormChainsPass> {
  static constexpr StringLiteral kName = "nf-form-chains";
  static constexpr StringLiteral kSummary = "Gather chained products into regions";

  FormChainsPass() : PrimitivePass(nullptr) {}

  void rewrite(func::FuncOp function) {
    if (llvm::none_of(function.getOps<DotOp>(), isChained))
      return;
    roundOperandsBeforeViews(function);
    sumByProducts(function);
    tidy(function);
    for (const Candidate &candidate : findCandidates(function))
      if (fitsOneKernel(candidate))
        chains::outline(function, candidate);

    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front())))
      if (isOpTriviallyDead(&op))
        op.erase();
    for (DotOp dot : function.getOps<DotOp>()) {
      if (dot.getTile() == Tile::Result && shapeOf(dot).end()[-2] != 1)
        emitRemark(dot.getLoc(), "these scores are stored, because a head is wider than ")
            << kMaxWidth << " or a mask of queries and keys has a gradient";
      dot.removeTileAttr();
    }
  }
};

} // namespace

void fixSizesOfChains(Operation *function, SizeFacts &facts) {
  for (DotOp dot :
       llvm::make_filter_range(cast<func::FuncOp>(function).getOps<DotOp>(), isChained)) {
    Shape loops = dot.getDomain();
    facts.valueOf(loops.back());
    if (const Size &queries = loops.end()[-3]; queries.asSymbol() && facts.areEqual(queries, 1))
      facts.valueOf(queries);
  }
}

std::unique_ptr<Pass> createFormChainsPass() { return std::make_unique<FormChainsPass>(); }

} // namespace nf
