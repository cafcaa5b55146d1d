// Replaces all work by nf.fused and nf.fused_matmul ops.
#include "Outliner.h"

#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

using namespace mlir;

namespace nf {
namespace {

using namespace fusion;

struct FusePass : PrimitivePass<FusePass> {
  static constexpr StringLiteral kName = "nf-fuse";
  static constexpr StringLiteral kSummary =
      "Gather all work into regions that run as one loop nest";

  FusePass(SizeFacts *facts, bool joins) : PrimitivePass(facts), joins(joins) {}

  void rewrite(func::FuncOp function) {
    tidy(function);
    Members members(function);
    std::vector<Group> groups = formGroups(members, facts(), joins);
    auto unfused = llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
    Outliner outliner(function, groups);
    for (const Group &group : groups)
      outliner.outline(group);
    for (OpOperand &returned : function.front().getTerminator()->getOpOperands())
      returned.set(outliner.inMemory(returned.get()));
    for (Operation *op : llvm::reverse(unfused))
      op->erase();
  }

  bool joins;
};

} // namespace

std::unique_ptr<Pass> createFusePass(SizeFacts *facts, bool joins) {
  return std::make_unique<FusePass>(facts, joins);
}

} // namespace nf
