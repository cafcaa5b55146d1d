// FMAs are formed here and never by LLVM. A value that the backward pass recomputes then has the
// bits that it had going forward, and falls on the same side of every comparison.
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

using namespace mlir;

namespace nf {
namespace {

/// With a second use, the rounded and the exact product would both be seen: `p - max(p)` could be
/// positive.
MulOp onlyUseOfProduct(Operation *sum, unsigned position) {
  auto product = sum->getOperand(position).getDefiningOp<MulOp>();
  bool fits = product && product->hasOneUse() && product.getType() == sum->getResult(0).getType();
  return fits ? product : MulOp();
}

void contract(RewriterBase &rewriter, Operation *sum) {
  unsigned position = onlyUseOfProduct(sum, 0) ? 0 : 1;
  MulOp product = onlyUseOfProduct(sum, position);
  if (!product)
    return;
  rewriter.setInsertionPoint(sum);
  Expr addend(rewriter, unnamed(sum->getLoc()), sum->getOperand(1 - position));
  Expr factor = addend.with(product.getRhs());
  if (isa<SubOp>(sum))
    (position == 0 ? addend : factor) = -(position == 0 ? addend : factor);
  replaceKeepingName(rewriter, sum,
                     addend.make<FmaOp>(product.getLhs(), factor.value(), addend.value()));
  rewriter.eraseOp(product);
}

struct ContractPass : FormulaPass<ContractPass> {
  static constexpr StringLiteral kName = "nf-contract";
  static constexpr StringLiteral kSummary =
      "Form FMAs; in a function with cotangents, only on values computed from them";

  void run(func::FuncOp function) {
    DenseSet<Value> backward = backwardValues(function);
    SmallVector<Operation *> sums;
    auto addSums = [&](Block &block) {
      for (Operation &op : block)
        if (isa<AddOp, SubOp>(op) && (backward.empty() || backward.contains(op.getResult(0))))
          sums.push_back(&op);
    };
    addSums(function.front());
    for (ScanOp scan : function.getOps<ScanOp>())
      addSums(*scan.getBody());
    IRRewriter rewriter(&getContext());
    for (Operation *sum : sums)
      contract(rewriter, sum);
  }
};

} // namespace

std::unique_ptr<Pass> createContractPass() { return std::make_unique<ContractPass>(); }

} // namespace nf
