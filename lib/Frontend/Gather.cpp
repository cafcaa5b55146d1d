#include "Gather.h"

namespace nf::frontend {

Result<Value> gather(Emitter &emitter, Position position, const Tensor &table,
                     const Window::Pick &pick) {
  if (table.isMask() || table.isInt())
    return emitter.expected({table, position}, "floats to index by an Int tensor",
                            "multiply it by 1.0 first");
  NF_TRY(emitter.checkOutsideLoop(position, "an Int index",
                                  "index first, as in 'for row in table[tokens]:'"));
  const auto &[indices, axis, destination] = pick;
  const int64_t added = indices.rank();
  NF_TRY(emitter.checkRank(table.rank() - 1 + added, position));
  const Size length = table.shape()[axis];
  emitter.create<RequireIndicesOp>(position, indices.value, -length, length, mlir::IntegerAttr());

  Shape spread(table.shape()), own(table.rank(), 1), picked(table.shape());
  spread.insert(spread.begin() + axis + 1, added, 1);
  own.insert(own.begin() + axis + 1, indices.shape().begin(), indices.shape().end());
  picked.insert(picked.begin() + axis + 1, indices.shape().begin(), indices.shape().end());
  picked[axis] = 1;
  const mlir::Value input = emitter.reshape(position, table, spread).value;
  const mlir::Value at = emitter.reshape(position, indices, own).value;
  const Tensor result = table.detached().viewedAs(emitter.make<GatherOp>(
      position, typeOf(input).withShape(picked), input, at, static_cast<uint64_t>(axis)));
  picked.erase(picked.begin() + axis);

  auto axes = llvm::to_vector(llvm::seq(std::ssize(picked)));
  std::rotate(axes.begin() + destination, axes.begin() + axis, axes.begin() + axis + added);
  return Value(transposed(emitter, position, emitter.reshape(position, result, picked), axes));
}

} // namespace nf::frontend
