// Subscripts and attributes, of tensors and of tuples.
#pragma once

#include "AST.h"
#include "Emitter.h"

namespace nf::frontend {

/// The elements that an index picks: a range for each axis, and the shape that they then have.
struct Window {
  Shape starts, counts;
  llvm::SmallVector<int64_t> steps;
  Shape shape;

  /// An Int tensor that picks along an axis of `shape`. Its axes go to `destination`.
  struct Pick {
    Tensor indices;
    int64_t axis, destination;
  };
  std::optional<Pick> pick;
};

Result<Window> windowOf(Emitter &emitter, const Tensor &tensor, const Argument &index);
Tensor view(Emitter &emitter, Position position, const Tensor &tensor, const Window &window);

/// `object[index]`, with the bracket at `position`.
Result<Value> subscript(Emitter &emitter, Position position, const Argument &object,
                        const Argument &index);
Result<Value> attribute(Emitter &emitter, const Argument &object, const ast::Word &name);

/// Axis `i` of the result is axis `axes[i]` of `tensor`.
Tensor transposed(Emitter &emitter, Position position, const Tensor &tensor,
                  llvm::ArrayRef<int64_t> axes);
/// With its axes in the opposite order.
Tensor transposed(Emitter &emitter, Position position, const Tensor &tensor);

} // namespace nf::frontend
