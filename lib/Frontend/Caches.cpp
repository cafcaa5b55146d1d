#include "Caches.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace nf::frontend {

Tensor wholeCache(const Tensor &cache) { return {cache.link->state->value, cache.dtype}; }

Status append(Emitter &emitter, Position position, State &cache, const Window &window,
              const Tensor &rows) {
  if (cache.rows)
    return emitter.error(position, quoted(cache.name) + " is appended to a second time",
                         "join the rows with concat, and append them at once");
  Shape shape(shapeOf(cache.value));
  const auto axes = llvm::filter_to_vector(llvm::seq(shape.size()), [&](size_t axis) {
    return window.starts[axis] != 0 || window.counts[axis] != shape[axis];
  });
  if (axes.size() != 1)
    return emitter.error(position, "an append takes a part of one axis, and all of the others",
                         "write '" + cache.name + "[:, pos:pos + T] = rows', or use a State");
  const Size &begin = window.starts[axes.front()];
  shape[axes.front()] = begin + window.counts[axes.front()];
  cache.appended = {static_cast<int64_t>(axes.front()), begin, shape[axes.front()]};

  const Shape origin(shape.size());
  const llvm::SmallVector<int64_t> steps(shape.size(), 1);
  const TensorType type = typeOf(cache.value).withShape(shape);
  const mlir::Value before =
      emitter.make<SliceOp>(position, type, cache.value, ArrayRef(origin), ArrayRef(steps));
  const mlir::Value rounded = emitter.round(position, rows.value, cache.dtype);
  cache.rows = emitter.make<InsertOp>(position, type, rounded, before, ArrayRef(window.starts));
  cache.written = emitter.make<InsertOp>(position, cache.value.getType(), cache.rows, cache.value,
                                         ArrayRef(origin));
  return {};
}

Result<Tensor> rowsSoFar(Emitter &emitter, Position position, const State &cache,
                         const Window &window) {
  if (!cache.rows)
    return emitter.error(position, quoted(cache.name) + " is read before it is appended to",
                         "append first, which says how many rows there are");
  for (auto [length, start, count, step] :
       llvm::zip_equal(shapeOf(cache.rows), window.starts, window.counts, window.steps)) {
    const Size end = start + (step > 0 ? (count - 1) * step : 0) + 1;
    Complaint complaint{.position = position, .hint = "end the slice where the append ends"};
    complaint << "this reads " + quoted(cache.name) + " up to " << end
              << StringRef(", but its rows so far end at ") << length;
    if (length == cache.appended.back())
      NF_TRY(emitter.requireAtLeast(length, end, complaint));
  }
  return Tensor{cache.rows, cache.dtype};
}

} // namespace nf::frontend
