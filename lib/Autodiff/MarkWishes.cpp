// Finds the values that a user names for the tape, while the ops still have the source's names.
#include "Tape.h"

#include "normfuse/Autodiff/Passes.h"
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace nf {
namespace {

/// A view passes its name on to its input; the variable is the last of those.
llvm::MapVector<StringRef, SmallVector<Value>> variablesOf(func::FuncOp function) {
  llvm::MapVector<StringRef, SmallVector<Value>> variables;
  for (Operation &op : function.front().without_terminator()) {
    StringRef name = variableOf(&op);
    auto isItsView = [&](Operation *user) {
      return user->hasTrait<trait::View>() && variableOf(user) == name;
    };
    if (name.empty() || op.getNumResults() == 0 || op.getResult(0).use_empty() ||
        llvm::any_of(op.getUsers(), isItsView))
      continue;
    if (TensorType type = typeOf(op.getResult(0)); type.isMask() || type.getElementType().isFloat())
      variables[name].push_back(op.getResult(0));
  }
  return variables;
}

struct MarkWishesPass : FormulaPass<MarkWishesPass> {
  static constexpr StringLiteral kName = "nf-mark-wishes";
  static constexpr StringLiteral kSummary = "Mark the values that are pinned or recomputed";

  explicit MarkWishesPass(const TapeOptions &options) {
    pinned = options.pinned;
    recomputed = options.recomputed;
  }
  MarkWishesPass(const MarkWishesPass &other) : FormulaPass(other) {}

  void run(func::FuncOp function) {
    auto variables = variablesOf(function);
    for (const std::string &name : llvm::concat<std::string>(pinned, recomputed)) {
      if (!variables.contains(name))
        return refuse(function, "no tensor that this call computes and uses is named '" + name +
                                    (variables.empty() ? "'" : "'; the names are: ") +
                                    llvm::join(llvm::make_first_range(variables), ", "));
      if (llvm::is_contained(pinned, name) && llvm::is_contained(recomputed, name))
        return refuse(function, "'" + name + "' cannot be both pinned and recomputed");
    }
    for (auto &[name, values] : variables) {
      bool isPinned = llvm::is_contained(pinned, name);
      if (!isPinned && !llvm::is_contained(recomputed, name))
        continue;
      for (Value value : values) {
        OpBuilder builder(function.getContext());
        builder.setInsertionPointAfterValue(value);
        auto wish = TapeWishOp::create(builder, value.getLoc(), value, name, isPinned);
        value.replaceAllUsesExcept(wish, wish);
      }
    }
  }

  void refuse(func::FuncOp function, const std::string &message) {
    emitError(function.getLoc(), message);
    signalPassFailure();
  }

  ListOption<std::string> pinned{*this, "pin", llvm::cl::desc("The variables to keep")};
  ListOption<std::string> recomputed{*this, "recompute", llvm::cl::desc("Those not to keep")};
};

} // namespace

std::unique_ptr<Pass> createMarkWishesPass(const TapeOptions &options) {
  return std::make_unique<MarkWishesPass>(options);
}

} // namespace nf
