#include "States.h"

#include "Broadcast.h"
#include "Caches.h"

namespace nf::frontend {
namespace {

/// The present value of `target`, if all of a state can be written through it.
Result<Tensor> writable(Emitter &emitter, const Argument &target) {
  if (!isWritableState(target.value))
    return emitter.error(target.position, "only a State can be updated in place",
                         "annotate the parameter as State[...], or build a new tensor with "
                         "where(mask, a, b) or concat((a, b), axis)");
  const Tensor &given = *target.value.as<Tensor>();
  NF_ASSIGN(tensor, given.isCache() ? given : emitter.tensor(target));
  const std::string &name = tensor.link->state->name;
  if (!tensor.link->isWhole)
    return emitter.error(target.position, "a view of " + quoted(name) + " cannot be updated",
                         "update the state itself, as in '" + name + "[0] += 1'");
  if (emitter.isInGradient())
    return emitter.error(target.position, "a gradient cannot update " + quoted(name),
                         "update it in the forward function");
  return tensor;
}

/// `value`, with every element of `target`'s shape.
Result<Tensor> spread(Emitter &emitter, const Argument &value, const Tensor &target) {
  NF_ASSIGN(given, emitter.floats(value));
  // As in NumPy, extra leading axes of size 1 are dropped.
  llvm::ArrayRef<Size> shape = given.shape();
  while (std::ssize(shape) > target.rank() && shape.front() == 1)
    shape = shape.drop_front();
  NF_ASSIGN(fitted, broadcastTo(emitter, value.position,
                                emitter.reshape(value.position, given, shape), target));
  return Tensor{emitter.make<BroadcastOp>(value.position, target.value.getType(), fitted.value)};
}

void store(Emitter &emitter, Position position, State &state, const Tensor &whole) {
  const Tensor fitted = emitter.reshape(position, whole, shapeOf(state.value));
  state.written = emitter.make<StopGradientOp>(position, fitted.value);
  state.value = emitter.round(position, state.written, state.dtype);
  ++state.version;
}

} // namespace

bool isWritableState(const Value &value) {
  const auto *tensor = value.as<Tensor>();
  return tensor && tensor->link && tensor->link->isWritable;
}

Status updateState(Emitter &emitter, const Argument &target, const Argument &value) {
  NF_ASSIGN(old, writable(emitter, target));
  if (old.isCache())
    return emitter.error(target.position, "a Cache can only be appended to",
                         "write '" + old.link->state->name +
                             "[pos:pos + T] = rows', or use a State");
  NF_ASSIGN(whole, spread(emitter, value, old));
  store(emitter, target.position, *old.link->state, whole);
  return {};
}

Status updateState(Emitter &emitter, const Argument &target, const Argument &index,
                   const Argument &value) {
  NF_ASSIGN(state, writable(emitter, target));
  const Tensor old = state.isCache() ? wholeCache(state) : state;
  NF_ASSIGN(window, windowOf(emitter, old, index));
  if (window.pick)
    return emitter.error(index.position, "an Int tensor cannot say where to update",
                         "update a slice, which may start at an Index");
  if (llvm::any_of(window.steps, [](int64_t step) { return step != 1; }))
    return emitter.error(index.position, "a slice with a step cannot be updated",
                         "update the whole state, with where(mask, a, b)");
  NF_ASSIGN(part, spread(emitter, value, view(emitter, index.position, old, window)));
  Tensor whole = emitter.reshape(index.position, part, window.counts);
  if (state.isCache()) {
    NF_TRY(emitter.checkOutsideLoop(target.position, "an append to a Cache",
                                    "stack the rows, and append them after the loop"));
    return append(emitter, index.position, *state.link->state, window, whole);
  }
  if (whole.shape() != old.shape() || llvm::count(window.starts, Size(0)) != old.rank())
    whole.value = emitter.make<InsertOp>(index.position, old.value.getType(), whole.value,
                                         old.value, llvm::ArrayRef(window.starts));
  store(emitter, target.position, *old.link->state, whole);
  return {};
}

} // namespace nf::frontend
