// Marks the random masks whose indices fit 32 bits. Their kernels then need no 64-bit lanes.
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

using namespace mlir;

namespace nf {
namespace {

struct NarrowMasksPass : PrimitivePass<NarrowMasksPass> {
  static constexpr StringLiteral kName = "nf-narrow-masks";
  static constexpr StringLiteral kSummary = "Mark the random masks whose indices fit 32 bits";

  explicit NarrowMasksPass(SizeFacts *facts) : PrimitivePass(facts) {}

  void rewrite(func::FuncOp function) {
    function.walk([&](RandomMaskOp op) {
      op.setNarrow(facts().isAtMost(product(shapeOf(op)), int64_t{1} << 32));
    });
  }
};

} // namespace

std::unique_ptr<Pass> createNarrowMasksPass(SizeFacts *facts) {
  return std::make_unique<NarrowMasksPass>(facts);
}

} // namespace nf
