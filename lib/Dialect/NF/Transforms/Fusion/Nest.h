// Whether members can run as one loop nest, and how.
#pragma once

#include "Placement.h"

#include "normfuse/Support/SizeFacts.h"

namespace nf::fusion {

/// nf.fused_matmul describes the lists of loops.
struct ProductPlan {
  enum class Part : uint8_t { Left, Right, Epilogue };

  llvm::SmallVector<Member *, 2> dots;
  unsigned left = 0; ///< The operand of each dot that is the left one; they share it.
  Loops rows, columns, depth;
  llvm::DenseMap<const Member *, Part> parts; ///< Of the other members.

  /// The part in which `read` happens.
  Part partOf(const Member &reader, const Read &read) const {
    return !reader.dot() ? parts.at(&reader) : read.operand == left ? Part::Left : Part::Right;
  }
};

/// nf.fused describes the lists of loops.
struct Nest {
  Placement placement;
  Loops columns, batch, segments;
  bool isSplit = false;
  /// The reductions that are left as partial results.
  llvm::SetVector<Member *> unfinished;
  std::optional<ProductPlan> product;
  bool isChain = false;
  /// With scans: their loop, or kNoLoop.
  std::optional<int64_t> steps;

  const Shape &space() const { return placement.space(); }
  bool isMap() const { return columns.empty() && !product && !isChain && !steps; }
};

inline constexpr llvm::StringLiteral kOtherSizes = "they loop over different sizes";
inline constexpr llvm::StringLiteral kUnfinished =
    "workers share this reduction, so it is complete only when its kernel ends";

/// What one kernel can keep in registers and pass as arguments.
struct KernelLimits {
  size_t ops, reductions, tensors;
};
bool isTooLarge(llvm::ArrayRef<Member *> members, const KernelLimits &limits);
/// Why `reader` cannot take a value from its producer in the same nest; or nothing.
llvm::StringRef whyNotAtHand(const Placement &placement, const Member &reader, const Read &read);

/// The nest of `members`, which are in order; or the reason that there is none.
std::variant<Nest, llvm::StringRef> planNest(llvm::ArrayRef<Member *> members, SizeFacts &facts);

} // namespace nf::fusion
