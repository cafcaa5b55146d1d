// The passes that rewrite a formula. Each runs on a func.func.
#pragma once

#include "normfuse/Support/PrologueCosts.h"
#include "normfuse/Support/SizeFacts.h"

#include <memory>

namespace mlir {
class Operation;
class Pass;
} // namespace mlir

namespace nf {

/// `nf-decompose`: writes named operators out in primitives.
std::unique_ptr<mlir::Pass> createDecomposePass();
/// `nf-chain-products`: lets a softmax between two products run tile by tile, in both directions.
std::unique_ptr<mlir::Pass> createChainProductsPass();
/// `nf-simplify`: rewrites that move a result by a rounding at most.
std::unique_ptr<mlir::Pass> createSimplifyPass();
/// `nf-contract`: joins a product and its only use, a sum, into an FMA.
std::unique_ptr<mlir::Pass> createContractPass();
/// `nf-stage-reductions`: takes a gradient's whole sums row by row.
std::unique_ptr<mlir::Pass> createStageReductionsPass();
/// `nf-write-in-place`: stores only the part of an argument that a result changes.
std::unique_ptr<mlir::Pass> createWriteInPlacePass();
/// `nf-specialize-sizes`: gives symbols their values.
std::unique_ptr<mlir::Pass> createSpecializeSizesPass(SymbolValues sizes = {});

/// Neighbours in memory up to this many are too few to be worth a loop of their own.
inline constexpr int64_t kShortRun = 63;
/// The most elements that one team reduces, where they lie together and where they lie apart.
struct RowLimits {
  int64_t widest = 1 << 18, widestStrided = 1 << 10;
};

// These take a function of primitives. Without `facts`, they know only constant sizes.

/// `nf-refine-axes`: cuts axes into factors, so that no reshape ends fusion.
std::unique_ptr<mlir::Pass> createRefineAxesPass(SizeFacts *facts = nullptr);
/// `nf-separate-parts`: handles the equal parts of a sliced axis side by side.
std::unique_ptr<mlir::Pass> createSeparatePartsPass();
/// Compiles in the sizes that a chain needs to know: its widths, and a single row of queries.
void fixSizesOfChains(mlir::Operation *function, SizeFacts &facts);
/// `nf-form-chains`: gathers chained products into nf.fused_chain regions.
std::unique_ptr<mlir::Pass> createFormChainsPass();
/// `nf-plan-products`: chooses which operands of products are stored first.
std::unique_ptr<mlir::Pass> createPlanProductsPass(SizeFacts *facts = nullptr,
                                                   PrologueCosts costs = {});
/// `nf-plan-reductions`: fits each reduction to the layout of its input.
std::unique_ptr<mlir::Pass> createPlanReductionsPass(SizeFacts *facts = nullptr,
                                                     RowLimits limits = {});
/// `nf-hoist`: marks the small values that are computed ahead.
std::unique_ptr<mlir::Pass> createHoistPass(SizeFacts *facts = nullptr);
/// `nf-narrow-masks`: marks the random masks whose indices fit 32 bits.
std::unique_ptr<mlir::Pass> createNarrowMasksPass(SizeFacts *facts = nullptr);
/// `nf-fuse`: gathers all work into nf.fused regions, with a remark for each fusion not made.
/// Without `joins`, each unit of fusion gets a region of its own.
std::unique_ptr<mlir::Pass> createFusePass(SizeFacts *facts = nullptr, bool joins = true);

} // namespace nf
