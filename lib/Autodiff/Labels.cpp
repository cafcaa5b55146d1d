#include "Labels.h"

#include "Tape.h"

#include "normfuse/Support/TapeOptions.h"

#include "llvm/ADT/StringMap.h"

using namespace mlir;

namespace nf {
namespace {

bool isSameElements(Operation *op) {
  return isa_and_present<ConvertOp, StopGradientOp, ReshapeOp, TransposeOp>(op);
}

class Labeller {
public:
  explicit Labeller(func::FuncOp function) : function_(function) {
    SmallVector<Value> results;
    for (auto [position, result] : llvm::enumerate(resultsOf(function)))
      if (Port::ofResult(function, position).role != Port::Role::Gradient)
        results.push_back(result);
    forward_ = valuesBehind(results);
    for (Value value : forward_)
      if (Operation *op = value.getDefiningOp(); op && !isViewOfNamesake(op))
        ++definitions_[variableOf(op)];
  }

  /// The variable that an entry holds, or else the op that made it and where.
  std::string labelOf(TapeSaveOp save) const {
    if (auto pinned = save->getAttrOfType<StringAttr>(kPinnedAttribute))
      return pinned.str();
    if (!variableOf(save).empty())
      return variableOf(save).str();
    Value source = sourceOf(save);
    Operation *op = source.getDefiningOp();
    if (StringRef name =
            op ? firstAfter(source, isSameElements, [](StringRef) { return true; }) : "";
        !name.empty())
      return name.str();
    std::string label = op ? op->getName().stripDialect().str() : "argument";
    if (auto reduce = dyn_cast_if_present<ReduceOp>(op))
      label = stringifyReduceKind(reduce.getKind());
    if (isa_and_present<DotOp, CompareOp>(op))
      label = isa<DotOp>(op) ? "product" : "comparison";
    if (isa_and_present<FmaOp>(op))
      label = "add";
    if (isa_and_present<DivOp>(op) && op->getOperand(1).getDefiningOp<SizeOp>())
      label = "mean";
    if (auto place = save.getLoc()->findInstanceOf<FileLineColLoc>())
      label += " at " + std::to_string(place.getLine()) + ":" + std::to_string(place.getColumn());
    return label;
  }

  /// What tells apart the calls of one function: the next variable that is assigned only once.
  std::string ownerOf(TapeSaveOp save) const {
    StringRef name = firstAfter(
        sourceOf(save), [](Operation *) { return true; },
        [&](StringRef name) { return definitions_.lookup(name) == 1; });
    return name.empty() ? Port::ofResult(function_, 0).label : name.str();
  }

private:
  static bool isViewOfNamesake(Operation *op) {
    Operation *input = isSameElements(op) ? op->getOperand(0).getDefiningOp() : nullptr;
    return input && (variableOf(input) == variableOf(op) || isSameElements(input));
  }

  static Value sourceOf(TapeSaveOp save) {
    Value value = save.getInput();
    while (isSameElements(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    return value;
  }

  /// The earliest name that `accepts`, of `value` or of what the forward pass makes from it.
  StringRef firstAfter(Value value, function_ref<bool(Operation *)> follows,
                       function_ref<bool(StringRef)> accepts) const {
    DenseSet<Value> reached{value};
    auto isReached = [&](Value operand) { return reached.contains(operand); };
    for (Operation &op : func::FuncOp(function_).front().without_terminator()) {
      if (op.getNumResults() != 1 || !forward_.contains(op.getResult(0)) ||
          !(op.getResult(0) == value ||
            (follows(&op) && llvm::any_of(op.getOperands(), isReached))))
        continue;
      if (StringRef name = variableOf(&op); !name.empty() && accepts(name))
        return name;
      reached.insert(op.getResult(0));
    }
    return {};
  }

  func::FuncOp function_;
  DenseSet<Value> forward_;
  llvm::StringMap<int> definitions_;
};

} // namespace

std::vector<std::string> labelsOfTape(func::FuncOp function) {
  Labeller labeller(function);
  std::vector<std::string> plain, labels;
  for (TapeSaveOp save : function.getOps<TapeSaveOp>())
    plain.push_back(labeller.labelOf(save));
  for (auto [save, label] : llvm::zip_equal(function.getOps<TapeSaveOp>(), plain)) {
    labels.push_back(llvm::count(plain, label) > 1 ? label + " for " + labeller.ownerOf(save)
                                                   : label);
    if (save->hasAttr(kPinnedAttribute))
      labels.back() += kPinnedSuffix;
  }
  return labels;
}

} // namespace nf
