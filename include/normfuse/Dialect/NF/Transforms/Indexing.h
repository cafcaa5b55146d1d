// Which element of each operand an element of a result comes from. Fusion plans with these rules,
// and kernels are emitted by them.
#pragma once

#include "normfuse/Dialect/NF/IR/NFOps.h"

namespace nf {

inline constexpr llvm::StringLiteral kLoopsAttribute = "nf.loops";
/// In a list of loops: an axis of size 1, which no loop runs along.
inline constexpr int64_t kNoLoop = -1;

/// The demand that `0 <= position < limit`.
struct Bound {
  Size position, limit;
  bool operator==(const Bound &) const = default;
  bool operator<(const Bound &other) const {
    return std::tie(position, limit) < std::tie(other.position, other.limit);
  }
};

/// A place along one axis, linear in the loops' counters. It is in range where its bounds hold.
struct Coordinate {
  Size position;
  std::vector<Bound> bounds;
  bool operator==(const Coordinate &) const = default;
  bool operator<(const Coordinate &other) const {
    return std::tie(position, bounds) < std::tie(other.position, other.bounds);
  }
};
using Index = std::vector<Coordinate>;

/// Orders (value, index) pairs for a map. The order differs from run to run: never iterate.
struct ElementOrder {
  bool operator()(const std::pair<mlir::Value, Index> &a,
                  const std::pair<mlir::Value, Index> &b) const {
    return a.first != b.first ? a.first.getImpl() < b.first.getImpl() : a.second < b.second;
  }
};

/// The symbol for a loop's counter.
Size counterOf(int64_t loop);
/// The index whose axis `a` is the counter of `loops[a]`.
Index indexAlong(llvm::ArrayRef<int64_t> loops);
/// The loop whose counter `coordinate` is, plainly.
std::optional<int64_t> loopOf(const Coordinate &coordinate);

/// `position` as `offset + sum(strides[loop] * counterOf(loop))`.
struct LinearForm {
  Size offset;
  Shape strides;
  static LinearForm of(const Size &position, size_t loops);
};

/// The symbol for a place that is known only as the kernel runs, such as one that an index names.
Size pickedPlace();
/// Whether an operand of a gather or a scatter is read at picked places, and so only from memory.
bool isPicked(mlir::OpOperand &operand);

/// For an elementwise op, a view, an insertion, a gather or a scatter. A reshape must be linear.
Index indexOfOperand(mlir::OpOperand &operand, const Index &result);
/// Where an insertion takes its element from the input.
std::vector<Bound> boundsOfInput(InsertOp op, const Index &result);

/// Axes of two shapes that hold the same elements. Axes of size 1 are in none.
struct AxisGroup {
  llvm::SmallVector<int64_t> from, to;
};
/// The smallest groups that provably match. The last is what they leave, which matches too since a
/// reshape keeps the number of elements.
std::vector<AxisGroup> matchAxes(llvm::ArrayRef<Size> from, llvm::ArrayRef<Size> to);

/// Whether a reshape merges no axes, so that indices into its input need no division.
bool isLinear(ReshapeOp op);
/// The strides that give memory of one shape another, if no copy is needed.
std::optional<Shape> reshapeStrides(llvm::ArrayRef<Size> from, llvm::ArrayRef<Size> strides,
                                    llvm::ArrayRef<Size> to);

} // namespace nf
