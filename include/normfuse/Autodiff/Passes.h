// From a formula to a forward and a backward function, in the order in which the passes run.
#pragma once

#include "normfuse/Frontend/Signature.h"
#include "normfuse/Support/SizeFacts.h"
#include "normfuse/Support/TapeOptions.h"

#include <memory>

namespace mlir {
class Operation;
class Pass;
} // namespace mlir

namespace nf {

/// `nf-mark-wishes`: puts an nf.tape.wish on each value that is pinned or recomputed by name.
std::unique_ptr<mlir::Pass> createMarkWishesPass(const TapeOptions &options = {});
/// `nf-differentiate`: makes the joint function. It gains a cotangent argument for each result that
/// depends on `parameters`, and a gradient result for each of those. By default, all float tensors.
std::unique_ptr<mlir::Pass>
createDifferentiatePass(std::optional<std::vector<int>> parameters = std::nullopt);
/// By result of a func.func in primitives: whether a gradient can flow to it from a float tensor.
std::vector<bool> differentiableResults(mlir::Operation *function);

/// `nf-factor-gradient`: rearranges the backward values as one would by hand.
std::unique_ptr<mlir::Pass> createFactorGradientPass();
/// `nf-plan-tape`: chooses what is kept and what is recomputed.
std::unique_ptr<mlir::Pass> createPlanTapePass(SizeFacts *facts = nullptr,
                                               std::optional<int64_t> budget = std::nullopt);
/// `nf-split`, on a module: leaves `@forward`, and `@backward` if there is a gradient.
std::unique_ptr<mlir::Pass> createSplitPass();

/// What a call of the backward function gives and wants, by the indices in the source.
struct BackwardCall {
  std::map<int, TensorForm> cotangents; ///< The others are zero.
  /// The gradients to compute, each with the buffer that it is added to, if any.
  std::map<int, std::optional<TensorForm>> gradients;
};
/// `nf-specialize-backward`: fits a backward function to a call.
std::unique_ptr<mlir::Pass> createSpecializeBackwardPass(std::optional<BackwardCall> call = {});

} // namespace nf
