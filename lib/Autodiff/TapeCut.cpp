#include "TapeCut.h"

#include "MinCut.h"
#include "Tape.h"

#include "normfuse/Support/TapeOptions.h"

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

int64_t widthOf(Type element) { return byteWidth(dtypeOf(element)); }

bool onlyPassesOn(Operation *op) {
  return op && (op->hasTrait<trait::View>() || isa<ConvertOp, TapeWishOp>(op));
}

/// A mean counts too: nf-plan-reductions may give it other bits than its sum and a division would.
bool isStatistic(Operation *op) {
  return isa<ReduceOp, DotOp>(op) ||
         (isa<DivOp>(op) && op->getOperand(0).getDefiningOp<ReduceOp>() &&
          op->getOperand(1).getDefiningOp<SizeOp>());
}

} // namespace

Type keptType(Value value) {
  auto rounded = value.getDefiningOp<RoundOp>();
  Type element = typeOf(value).getElementType();
  bool isNarrower =
      rounded && rounded.getTo().getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth();
  return isNarrower ? rounded.getTo() : element;
}

class TapeCut::Network {
public:
  explicit Network(const TapeCut &cut) : cut_(cut), function_(cut.function_), sizes_(function_) {
    SmallVector<Value> wanted = cut.pinned_;
    for (OpOperand *use : cut.demands_)
      wanted.push_back(use->get());
    DenseSet<Value> needed = valuesBehind(wanted);
    for (BlockArgument argument : function_.getArguments())
      largest_ = std::max(largest_, sizes_.elementsOf(argument));
    for (BlockArgument argument : function_.getArguments())
      if (needed.contains(argument))
        addNode(argument);
    for (Operation &op : function_.front())
      if (op.getNumResults() == 1 && needed.contains(op.getResult(0)))
        addNode(op.getResult(0));
    for (Value value : wanted)
      network_.addEdge(nodes_[value].out, FlowNetwork::kSink, FlowNetwork::kUnlimited);
  }

  std::optional<Fates> solve() {
    std::optional<std::vector<bool>> isBackward = network_.cut();
    if (!isBackward)
      return std::nullopt;
    Fates fates;
    for (auto &[value, node] : nodes_)
      if ((*isBackward)[node.out])
        fates[value] = node.argument            ? Fate::Argument
                       : (*isBackward)[node.in] ? Fate::Recomputed
                                                : Fate::Kept;
    return fates;
  }

private:
  struct Node {
    size_t in, out;         ///< To cut the edge between them is to keep the value.
    BlockArgument argument; ///< The argument that the value is only a view of.
    double elements;
  };

  double costOf(Value value, const Node &node) const {
    // Weights and scalars stay in the cache; keeping something in their place would save nothing.
    if (node.argument)
      return node.elements < largest_ || node.elements <= 1
                 ? 0
                 : node.elements *
                       static_cast<double>(widthOf(typeOf(node.argument).getElementType()));
    if (cut_.neverKept_.contains(value) && !llvm::is_contained(cut_.pinned_, value))
      return FlowNetwork::kUnlimited;
    double bytes = isKeptInBits(value, cut_.afterProducts_)
                       ? 0.125
                       : static_cast<double>(widthOf(keptType(value)));
    double cost = kKeepingFactor * std::max(node.elements, 1.0) * bytes;
    if (cut_.afterProducts_.contains(value))
      cost *= kEpilogueDiscount;
    return cut_.tiles_.empty() ? cost
                               : cost * (1 + kCostOfAxis * static_cast<double>(rankOf(value)));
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

    network_.addEdge(node.in, node.out, costOf(value, node));
    if (!op || node.argument || llvm::is_contained(cut_.pinned_, value) ||
        (isStatistic(op) && cut_.forward_.contains(value) && !cut_.redone_.contains(value)))
      network_.addEdge(FlowNetwork::kSource, node.in, FlowNetwork::kUnlimited);
    else
      for (Value operand : op->getOperands())
        network_.addEdge(nodes_[operand].out, node.in, FlowNetwork::kUnlimited);
    nodes_[value] = node;
  }

  const TapeCut &cut_;
  func::FuncOp function_;
  NominalSizes sizes_;
  FlowNetwork network_;
  llvm::MapVector<Value, Node> nodes_; ///< In the order of their definitions.
  double largest_ = 0;
};

TapeCut::TapeCut(func::FuncOp function)
    : function_(function), afterProducts_(valuesAfterProducts(function)),
      tiles_(tileValues(function)), neverKept_(tiles_), redone_(tiles_) {
  DenseSet<Value> backward = backwardValues(function);
  SmallVector<Value> results;
  for (OpOperand &returned : function.front().getTerminator()->getOpOperands()) {
    if (Port::ofResult(function, returned.getOperandNumber()).role == Port::Role::Gradient)
      demands_.push_back(&returned);
    else
      results.push_back(returned.get());
  }
  forward_ = valuesBehind(results);
  for (Operation &op : function.front().without_terminator())
    if (op.getNumResults() == 1 && backward.contains(op.getResult(0)))
      llvm::append_range(demands_, llvm::make_pointer_range(op.getOpOperands()));
  llvm::erase_if(demands_, [&](OpOperand *use) { return backward.contains(use->get()); });

  for (TapeWishOp wish : function.getOps<TapeWishOp>()) {
    if (wish.getPinned())
      pinned_.push_back(wish);
    else
      forbid(wish);
  }
}

/// Neither the value is kept, nor a view of it, nor what a product's epilogue makes it from.
void TapeCut::forbid(Value wished) {
  SetVector<Value> same;
  same.insert(wished);
  for (size_t i = 0; i < same.size(); ++i) {
    Operation *op = same[i].getDefiningOp();
    for (Operation *user : same[i].getUsers())
      if (onlyPassesOn(user) && user->getOperand(0) == same[i])
        same.insert(user->getResult(0));
    if (isa_and_present<DotOp>(op))
      redone_.insert(same[i]);
    else if (op)
      for (Value operand : op->getOperands())
        if (onlyPassesOn(op) || isChained(operand.getDefiningOp()) ||
            (afterProducts_.contains(same[i]) && afterProducts_.contains(operand)))
          same.insert(operand);
  }
  neverKept_.insert_range(same);
}

SmallVector<DotOp> TapeCut::protectedProducts() const {
  return llvm::filter_to_vector(func::FuncOp(function_).getOps<DotOp>(), [&](DotOp dot) {
    return forward_.contains(dot) && !redone_.contains(dot);
  });
}

std::optional<Fates> TapeCut::solve() const { return Network(*this).solve(); }

Size TapeCut::bytesOf(const Fates &fates) const {
  Size total;
  for (auto [value, fate] : fates) {
    if (fate != Fate::Kept)
      continue;
    Size bytes = product(shapeOf(value)) * widthOf(keptType(value));
    if (isKeptInBits(value, afterProducts_) && !llvm::is_contained(pinned_, value)) {
      Shape shape(shapeOf(value));
      Size &width = shape[longAxes(shape).back()];
      width = floorDiv(pitchInBits(width), 8);
      bytes = product(shape);
    }
    total += kTapeEntryAlignment * ceilDiv(bytes, kTapeEntryAlignment);
  }
  return total;
}

} // namespace nf
