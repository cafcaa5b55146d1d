// Chooses the tape as a minimum cut between what the forward pass has and what the backward pass
// needs. Norms are bound by memory, so a value costs its bytes and arithmetic costs nothing; but a
// reduction is never redone, since that takes another sweep, and neither is a product.
#include "MinCut.h"
#include "Tape.h"

#include "normfuse/Autodiff/Passes.h"
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace nf {
namespace {

/// A kept value is written and read, and holds memory meanwhile. An argument is only read.
constexpr double kKeepingFactor = 2.25;
/// Of two values as large, that is kept which a product may have to store for the next kernel
/// anyway.
constexpr double kEpilogueDiscount = 0.95;
/// Of two views of one value, that is kept whose heads are not yet split off and transposed.
constexpr double kCostOfAxis = 1e-4;

/// The plan depends on no call's sizes, so that all programs of a signature share one tape. Every
/// symbol counts as one large number, which keeps a reshaped value as large as it was.
class NominalSizes {
public:
  explicit NominalSizes(func::FuncOp function) {
    function.walk([&](Operation *op) {
      for (Value operand : op->getOperands())
        for (const Size &size : shapeOf(operand))
          while (symbol_ > 2 && !valueOf(size))
            symbol_ /= 2;
    });
  }

  double elementsOf(Value value) const {
    double count = 1;
    for (const Size &size : shapeOf(value))
      count *= static_cast<double>(std::max<int64_t>(valueOf(size).value_or(symbol_), 1));
    return count;
  }

private:
  std::optional<int64_t> valueOf(const Size &size) const {
    return size.substitute([&](const std::string &) { return Size(symbol_); }).constant();
  }

  int64_t symbol_ = 1 << 16;
};

/// A rounded value loses nothing in the type that it was rounded to.
Type keptType(Value value) {
  auto rounded = value.getDefiningOp<RoundOp>();
  Type element = typeOf(value).getElementType();
  bool isNarrower =
      rounded && rounded.getTo().getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth();
  return isNarrower ? rounded.getTo() : element;
}

double bytesOf(Type element) { return byteWidth(dtypeOf(element)); }

/// A mean counts too: nf-plan-reductions may give it other bits than its sum and a division would.
bool isStatistic(Operation *op) {
  return isa<ReduceOp, DotOp>(op) ||
         (isa<DivOp>(op) && op->getOperand(0).getDefiningOp<ReduceOp>() &&
          op->getOperand(1).getDefiningOp<SizeOp>());
}

/// The `y` of `y = select(x <= 0, 0, x)` or `select(x > 0, x, 0)`, which compares with 0 as x does.
Value rectifiedBy(CompareOp mask) {
  bool isLow = mask.getPredicate() == Predicate::LE;
  if ((!isLow && mask.getPredicate() != Predicate::GT) || constantOf(mask.getRhs()) != 0.0)
    return nullptr;
  for (Operation *user : mask->getUsers())
    if (isa<SelectOp>(user) && user->getOperand(isLow ? 2 : 1) == mask.getLhs() &&
        constantOf(user->getOperand(isLow ? 1 : 2)) == 0.0)
      return user->getResult(0);
  return nullptr;
}

/// Where a product's gradient needs a rectified value anyway, the mask is taken from that. Not from
/// an f16, in which a small positive number may be 0.
void takeMasksFromOperands(func::FuncOp function) {
  DenseSet<Value> backward = backwardValues(function);
  DenseMap<Value, Value> kept;
  for (DotOp dot : function.getOps<DotOp>()) {
    for (Value operand : dot->getOperands()) {
      while (isa_and_present<ReshapeOp, TransposeOp>(operand.getDefiningOp()))
        operand = operand.getDefiningOp()->getOperand(0);
      auto rounding = operand.getDefiningOp<ConvertOp>();
      if (backward.contains(dot) && !typeOf(operand).getElementType().isF16())
        kept[rounding ? rounding.getInput() : operand] = operand;
    }
  }
  for (CompareOp mask : llvm::to_vector(function.getOps<CompareOp>())) {
    Value rectified = kept.lookup(rectifiedBy(mask));
    if (!rectified || backward.contains(mask))
      continue;
    OpBuilder builder(mask);
    builder.setInsertionPointAfterValue(rectified);
    Value same = Expr(builder, mask.getLoc(), rectified)
                     .convert(typeOf(mask.getLhs()).getElementType())
                     .compare(mask.getPredicate(), 0);
    mask->replaceUsesWithIf(ValueRange(same), [&](OpOperand &use) {
      return use.getOwner()->getNumResults() == 1 &&
             backward.contains(use.getOwner()->getResult(0)) &&
             same.getDefiningOp()->isBeforeInBlock(use.getOwner());
    });
  }
}

class TapePlanner {
public:
  explicit TapePlanner(func::FuncOp function)
      : function_(function), sizes_(function), backward_(backwardValues(function)),
        afterProducts_(valuesAfterProducts(function)), tiles_(tileValues(function)) {
    SmallVector<Value> results;
    for (OpOperand &returned : function.front().getTerminator()->getOpOperands()) {
      if (Port::ofResult(function, returned.getOperandNumber()).role == Port::Role::Gradient)
        demands_.push_back(&returned);
      else
        results.push_back(returned.get());
    }
    forward_ = valuesBehind(results);
    for (Operation &op : function.front().without_terminator())
      if (op.getNumResults() == 1 && backward_.contains(op.getResult(0)))
        llvm::append_range(demands_, llvm::make_pointer_range(op.getOpOperands()));
    llvm::erase_if(demands_, [&](OpOperand *use) { return backward_.contains(use->get()); });
  }

  void run() {
    buildNetwork();
    std::vector<bool> isBackward = network_.cut();
    OpBuilder builder(function_.getContext());
    IRMapping inBackward;
    for (auto &[value, node] : nodes_) {
      if (!isBackward[node.out])
        continue;
      if (node.argument) {
        inBackward.map(value, value);
        continue;
      }
      builder.setInsertionPointAfterValue(value);
      if (isBackward[node.in])
        builder.clone(*value.getDefiningOp(), inBackward);
      else
        inBackward.map(value, keepAsUsed(Expr(builder, value.getLoc(), value)).value());
    }
    for (OpOperand *use : demands_)
      use->set(inBackward.lookup(use->get()));
  }

private:
  struct Node {
    size_t in, out;         ///< To cut the edge between them is to keep the value.
    BlockArgument argument; ///< The argument that the value is only a view of.
    double elements;
  };

  static Expr keep(const Expr &value) {
    // Without its axes of size 1, an entry has no more axes than an argument can.
    Shape shape;
    for (int64_t axis : longAxes(value.shape()))
      shape.push_back(value.shape()[axis]);
    Value kept = value.convert(keptType(value)).reshape(shape);
    Value entry = value.make<TapeSaveOp>(SavedType::get(kept.getContext(), typeOf(kept)), kept);
    return value.make<TapeLoadOp>(kept.getType(), entry)
        .reshape(value.shape())
        .convert(typeOf(value).getElementType());
  }

  /// The views from a chain's result to where its heads are transposed back, if they are.
  SmallVector<Operation *> viewsToTransposition(Value value) const {
    auto isChainedResult = [&](Operation *op) {
      auto rounding = dyn_cast_if_present<ConvertOp>(op);
      op = rounding ? rounding.getInput().getDefiningOp() : op;
      return isa_and_present<MulOp>(op) && isChained(op->getOperand(0).getDefiningOp());
    };
    SmallVector<Operation *> views;
    for (bool goesOn = isChainedResult(value.getDefiningOp()); goesOn;) {
      auto next = llvm::find_if(value.getUsers(), [&](Operation *user) {
        return isa<ReshapeOp, TransposeOp>(user) && forward_.contains(user->getResult(0));
      });
      goesOn = next != value.getUsers().end();
      if (goesOn) {
        value = views.emplace_back(*next)->getResult(0);
        if (auto transpose = dyn_cast<TransposeOp>(*next))
          return transpose.getAxes().back() + 1 == typeOf(value).getRank() ? views
                                                                           : decltype(views)();
      }
    }
    return {};
  }

  /// The forward pass reads the entry too, so it lies in memory as the next product wants it.
  Expr keepAsUsed(const Expr &value) const {
    SmallVector<Operation *> views = viewsToTransposition(value);
    if (views.empty())
      return keep(value);
    auto transpose = cast<TransposeOp>(views.back());
    Expr viewed = value.reshape(shapeOf(transpose.getInput())).transpose(transpose.getAxes());
    return keep(viewed)
        .transpose(invertPermutationVector(transpose.getAxes()))
        .reshape(value.shape());
  }

  void buildNetwork() {
    DenseSet<Value> needed =
        valuesBehind(llvm::map_to_vector(demands_, [](OpOperand *use) { return use->get(); }));
    for (BlockArgument argument : function_.getArguments())
      largest_ = std::max(largest_, sizes_.elementsOf(argument));
    for (BlockArgument argument : function_.getArguments())
      if (needed.contains(argument))
        addNode(argument);
    for (Operation &op : function_.front())
      if (op.getNumResults() == 1 && needed.contains(op.getResult(0)))
        addNode(op.getResult(0));
    for (OpOperand *use : demands_)
      network_.addEdge(nodes_[use->get()].out, FlowNetwork::kSink, FlowNetwork::kUnlimited);
  }

  void addNode(Value value) {
    Node node{network_.addNode(), network_.addNode(), dyn_cast<BlockArgument>(value),
              sizes_.elementsOf(value)};
    if (node.argument && Port::ofArgument(function_, node.argument.getArgNumber()).isState)
      node.argument = nullptr;
    Operation *op = value.getDefiningOp();
    if (op && (op->hasTrait<trait::View>() || isa<ConvertOp>(op))) {
      const Node &input = nodes_[op->getOperand(0)];
      node.argument = input.argument;
      node.elements = node.argument ? std::min(node.elements, input.elements) : node.elements;
    }

    double bytes = isKeptInBits(value, afterProducts_) ? 0.125 : bytesOf(keptType(value));
    double cost = kKeepingFactor * std::max(node.elements, 1.0) * bytes;
    if (afterProducts_.contains(value))
      cost *= kEpilogueDiscount;
    if (!tiles_.empty())
      cost *= 1 + kCostOfAxis * static_cast<double>(rankOf(value));
    // Weights and scalars stay in the cache; keeping something in their place would save nothing.
    if (node.argument)
      cost = node.elements < largest_ || node.elements <= 1
                 ? 0
                 : node.elements * bytesOf(typeOf(node.argument).getElementType());
    bool isTile = tiles_.contains(value);
    network_.addEdge(node.in, node.out, isTile ? FlowNetwork::kUnlimited : cost);
    if (!op || node.argument || (isStatistic(op) && forward_.contains(value) && !isTile))
      network_.addEdge(FlowNetwork::kSource, node.in, FlowNetwork::kUnlimited);
    else
      for (Value operand : op->getOperands())
        network_.addEdge(nodes_[operand].out, node.in, FlowNetwork::kUnlimited);
    nodes_[value] = node;
  }

  func::FuncOp function_;
  NominalSizes sizes_;
  DenseSet<Value> backward_, forward_, afterProducts_, tiles_;
  /// Where the backward pass uses a value that needs no cotangent.
  SmallVector<OpOperand *> demands_;
  FlowNetwork network_;
  llvm::MapVector<Value, Node> nodes_; ///< In the order of their definitions.
  double largest_ = 0;
};

struct PlanTapePass : FormulaPass<PlanTapePass> {
  static constexpr StringLiteral kName = "nf-plan-tape";
  static constexpr StringLiteral kSummary = "Choose what the backward pass keeps and recomputes";

  static void run(func::FuncOp function) {
    takeMasksFromOperands(function);
    TapePlanner(function).run();
  }
};

} // namespace

std::unique_ptr<Pass> createPlanTapePass() { return std::make_unique<PlanTapePass>(); }

} // namespace nf
