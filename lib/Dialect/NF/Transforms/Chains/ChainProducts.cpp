// Rewrites `softmax(f(q @ k)) @ v`, for any map `f`, so that neither direction needs the whole
// matrix of scores at once. docs/attention.md derives the two forms.
#include "../Operands.h"

#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

#include <cmath>

using namespace mlir;

namespace nf {
namespace {

/// Whether it is `[..., M, K, 1]` against `[..., 1, K, N]`, as `@` gives.
bool isMatrixProduct(DotOp dot) {
  if (!dot || dot.getTile())
    return false;
  ArrayRef<Size> lhs = shapeOf(dot.getLhs()), rhs = shapeOf(dot.getRhs());
  return lhs.size() >= 3 && dot.getAxes() == ArrayRef<int64_t>(std::ssize(lhs) - 2) &&
         lhs.back() == 1 && rhs.end()[-3] == 1;
}

/// `value` as it is where `value != number`, if it is a selection that replaces only that number.
Value behindGuard(Value value, double number, double replacement) {
  auto select = value.getDefiningOp<SelectOp>();
  auto test = select ? select.getCondition().getDefiningOp<CompareOp>() : nullptr;
  bool isGuard = test && test.getPredicate() == Predicate::EQ && test.getLhs() == select.getRhs() &&
                 constantOf(test.getRhs()) == number && constantOf(select.getLhs()) == replacement;
  return isGuard ? select.getRhs() : value;
}

bool isAlongRows(Value value, ReduceKind kind, Value input) {
  auto reduction = value.getDefiningOp<ReduceOp>();
  return reduction && reduction.getKind() == kind && reduction.getInput() == input &&
         reduction.getAxes() == ArrayRef<int64_t>(std::ssize(shapeOf(input)) - 1);
}

/// `exp(x - max(x)) / sum(...)` along the last axis.
struct Softmax {
  Value input, result;
  bool givesZerosIfHidden;

  static std::optional<Softmax> match(Value value) {
    auto quotient = value.getDefiningOp<DivOp>();
    auto weights = quotient ? quotient.getLhs().getDefiningOp<ExpOp>() : nullptr;
    auto shifted = weights ? weights.getInput().getDefiningOp<SubOp>() : nullptr;
    if (!shifted)
      return std::nullopt;
    Value total = behindGuard(quotient.getRhs(), 0, 1);
    Value largest = behindGuard(shifted.getRhs(), -INFINITY, 0);
    bool isGuarded = total != quotient.getRhs() && largest != shifted.getRhs();
    if (auto stopped = largest.getDefiningOp<StopGradientOp>())
      largest = stopped.getInput();
    if (!isAlongRows(total, ReduceKind::Sum, weights) ||
        !isAlongRows(largest, ReduceKind::Max, shifted.getLhs()))
      return std::nullopt;
    return Softmax{shifted.getLhs(), value, isGuarded};
  }
};

/// Whether the op's result is proportional to this operand, to within a fine rounding.
bool isProportionalTo(OpOperand &operand) {
  Operation *op = operand.getOwner();
  unsigned position = operand.getOperandNumber();
  if (auto round = dyn_cast<RoundOp>(op))
    return !isQuantised(dtypeOf(round.getTo()));
  if (auto wish = dyn_cast<TapeWishOp>(op))
    return !wish.getPinned();
  if (isa<SelectOp>(op))
    return position > 0 && constantOf(op->getOperand(3 - position)) == 0.0;
  return isa<ConvertOp, MulOp>(op) || (isa<DivOp>(op) && position == 0);
}

/// Whether it is used only to weigh the right operands of products, and so need never be stored.
bool onlyWeighs(Value value) {
  return llvm::all_of(value.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (auto dot = dyn_cast<DotOp>(user))
      return isMatrixProduct(dot) && use.getOperandNumber() == 0;
    return (isa<ReshapeOp>(user) || isProportionalTo(use)) && onlyWeighs(user->getResult(0));
  });
}

/// A square, for one, is not proportional to either of its factors.
bool entersOnlyBy(OpOperand &operand, Value weights) {
  return llvm::none_of(operand.getOwner()->getOpOperands(), [&](OpOperand &other) {
    return &other != &operand && valuesBehind(other.get()).contains(weights);
  });
}

/// The softmax that `value` is proportional to, as after dropout, if only products use it.
std::optional<Softmax> softmaxBehind(Value value) {
  if (!value.getDefiningOp() || !onlyWeighs(value))
    return std::nullopt;
  if (std::optional<Softmax> softmax = Softmax::match(value))
    return softmax;
  for (OpOperand &operand : value.getDefiningOp()->getOpOperands())
    if (isProportionalTo(operand) && shapeOf(operand.get()) == shapeOf(value))
      if (std::optional<Softmax> softmax = softmaxBehind(operand.get()))
        return entersOnlyBy(operand, softmax->result) ? softmax : std::nullopt;
  return std::nullopt;
}

/// The result of the first product that a map turns into `value`, and whose right operand has the
/// batch of `second`'s.
ReshapeOp scoresBehind(Value value, DotOp second) {
  ArrayRef<Size> shape = shapeOf(value);
  SetVector<Value> reached;
  reached.insert(value);
  for (size_t i = 0; i < reached.size(); ++i) {
    Operation *op = reached[i].getDefiningOp();
    if (!op || shapeOf(reached[i]) != shape)
      continue;
    if (auto wish = dyn_cast<TapeWishOp>(op); wish && wish.getPinned())
      return nullptr;
    if (op->hasTrait<trait::Elementwise>())
      reached.insert_range(op->getOperands());
    DotOp first = isa<ReshapeOp>(op) ? op->getOperand(0).getDefiningOp<DotOp>() : nullptr;
    if (isMatrixProduct(first) && shapeOf(first.getLhs()).drop_back(2) == shape.drop_back() &&
        shapeOf(first.getRhs()).drop_back(2) == shapeOf(second.getRhs()).drop_back(2) &&
        typeOf(first.getRhs()).getElementType() == typeOf(second.getRhs()).getElementType())
      return cast<ReshapeOp>(op);
  }
  return nullptr;
}

/// Copies maps of `[..., M, N]` onto `[..., M, N, 1]`, as far as they depend on what is replaced.
class TileCopier {
public:
  explicit TileCopier(OpBuilder &builder) : builder_(&builder) {}

  void replace(Value old, Value tile) { copies_[old] = tile; }

  Value operator()(Value value) {
    if (Value copy = copyOf(value))
      return copy;
    Shape shape(shapeOf(value));
    if (!shape.empty())
      shape.push_back(1);
    return Expr(*builder_, unnamed(value.getLoc()), value).reshape(shape);
  }

private:
  /// Null if the value depends on nothing that is replaced.
  Value copyOf(Value value) {
    if (auto known = copies_.find(value); known != copies_.end())
      return known->second;
    Operation *op = value.getDefiningOp();
    if (!op || !op->hasTrait<trait::Elementwise>() ||
        llvm::none_of(op->getOperands(), [&](Value operand) { return copyOf(operand); }))
      return copies_[value] = nullptr;
    auto operands = llvm::map_to_vector(op->getOperands(), std::ref(*this));
    Operation *copy = builder_->clone(*op);
    copy->setOperands(operands);
    Shape shape(shapeOf(value));
    shape.push_back(1);
    copy->getResult(0).setType(typeOf(value).withShape(shape));
    return copies_[value] = copy->getResult(0);
  }

  OpBuilder *builder_;
  DenseMap<Value, Value> copies_;
};

/// `value`, with the gradient of `carrier / sum(weights)` where that sum is 1: the weights get
/// `-sum(cotangent * value)` along each row. Both factors are rounded as a product's operands are.
Value withGradientOf(OpBuilder &builder, const Expr &value, Value carrier, Value weights,
                     Type operandType) {
  Type element = typeOf(value).getElementType();
  Location location = value.value().getLoc();
  // Whole, or its scale would move out of the sum and the tape would hold it unscaled.
  Expr rounded =
      operandType == element ? value.apply<StopGradientOp>() : value.convert(operandType);
  auto op = CustomGradientOp::create(builder, location, value.value().getType(), value.value(),
                                     ValueRange{carrier, weights});
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(&op.getRegion(), {}, value.value().getType(), location);
  Expr cotangent = value.with(body->getArgument(0));
  Expr along = cotangent.convert(operandType).convert(element) * rounded.convert(element);
  Expr share = (-along.sum(std::ssize(value.shape()) - 1)).broadcast(shapeOf(weights));
  YieldOp::create(builder, location, ValueRange{cotangent.value(), share.value()});
  return op.getResult(0);
}

/// `[..., 1, K, N]` as `[..., 1, N, K]`, in a way that cancels the transposition before a `@`.
Value keysOf(const Expr &rhs) {
  Shape shape(rhs.shape());
  shape.erase(shape.end() - 3);
  Expr keys = rhs.reshape(shape).transposed();
  shape = Shape(keys.shape());
  shape.insert(shape.end() - 2, 1);
  return keys.reshape(shape);
}

void chain(RewriterBase &rewriter, DotOp second, Value mixed, const Softmax &softmax,
           ReshapeOp scores, int64_t number) {
  auto first = scores.getInput().getDefiningOp<DotOp>();
  Type element = second.getType().getElementType();
  int64_t width = second.getType().getRank() - 1, keys = width - 1;
  rewriter.setInsertionPoint(second);
  Expr q(rewriter, unnamed(first.getLoc()), first.getLhs());
  Shape rows(q.shape());
  std::swap(rows[keys], rows[width]);
  TileCopier toTile(rewriter);
  Value tile = q.make<DotOp>(q.reshape(rows).value(), keysOf(q.with(first.getRhs())),
                             ArrayRef(width), element, Tile::Result);
  // Merged with an earlier chain's scores, their gradients would have to meet in memory.
  if (number != 0)
    tile.getDefiningOp()->setAttr("nf.chain", rewriter.getI64IntegerAttr(number));
  toTile.replace(scores, tile);

  Expr x(rewriter, unnamed(second.getLoc()), toTile(softmax.input));
  Expr zero = x.constant(0);
  Expr largest = x.reduce(ReduceKind::Max, keys).apply<StopGradientOp>();
  Expr shift = where(largest.compare(Predicate::EQ, -INFINITY), zero, largest);
  Expr weights = x.make<WeightOp>(x.value(), shift.value());
  Expr total = weights.sum(keys).apply<StopGradientOp>();
  Expr count = softmax.givesZerosIfHidden ? total : x.size(x.shape()[keys]);
  Expr scale = where(count.compare(Predicate::EQ, 0), zero, 1 / total);
  shift.value().setLoc(
      NameLoc::get(rewriter.getStringAttr("softmax shift"), shift.value().getLoc()));
  scale.value().setLoc(
      NameLoc::get(rewriter.getStringAttr("softmax scale"), scale.value().getLoc()));

  auto weighted = [&](Value shares) {
    TileCopier copier = toTile;
    copier.replace(softmax.result, shares);
    return x.make<DotOp>(copier(mixed), second.getRhs(), ArrayRef(keys), element, Tile::Lhs);
  };
  Expr result = weighted(weights) * scale, shares = weights * scale;
  Value carrier = weighted(shares);
  result.value().setLoc(second.getLoc());
  rewriter.replaceOp(second, withGradientOf(rewriter, result, carrier, shares,
                                            typeOf(second.getRhs()).getElementType()));
}

/// `counts` has the number of chains so far, by their scores.
void tryToChain(RewriterBase &rewriter, DotOp second, DenseMap<Value, int64_t> &counts) {
  auto view = second.getLhs().getDefiningOp<ReshapeOp>();
  if (!isMatrixProduct(second) || !view || shapeOf(view.getInput()) != shapeOf(view).drop_back())
    return;
  std::optional<Softmax> softmax = softmaxBehind(view.getInput());
  ReshapeOp scores = softmax ? scoresBehind(softmax->input, second) : nullptr;
  if (!scores || shapeOf(second).drop_back(2) != shapeOf(scores).drop_back())
    return;
  chain(rewriter, second, view.getInput(), *softmax, scores, counts[scores]++);
}

struct ChainProductsPass : FormulaPass<ChainProductsPass> {
  static constexpr StringLiteral kName = "nf-chain-products";
  static constexpr StringLiteral kSummary = "Let a softmax between two products run tile by tile";

  void run(func::FuncOp function) {
    IRRewriter rewriter(&getContext());
    DenseMap<Value, int64_t> counts;
    for (DotOp dot : llvm::to_vector(function.getOps<DotOp>()))
      tryToChain(rewriter, dot, counts);
    if (counts.empty())
      return;
    tidy(function);
    // The tape then holds each operand as its producer wrote it, before any transposition.
    roundOperandsBeforeViews(function);
    tidy(function);
  }
};

} // namespace

std::unique_ptr<Pass> createChainProductsPass() { return std::make_unique<ChainProductsPass>(); }

} // namespace nf
