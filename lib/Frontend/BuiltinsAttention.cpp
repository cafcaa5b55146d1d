// attention(q, k, v, mask, causal, scale).
#include "Broadcast.h"
#include "Builtins.h"
#include "MatrixProduct.h"

#include <cmath>

using llvm::StringRef;

namespace nf::frontend {
namespace {

enum Axis : uint8_t { kBatch, kHeads, kLength, kWidth };

Result<Tensor> headsOf(Emitter &emitter, const Argument &argument) {
  const auto *tensor = argument.value.as<Tensor>();
  if (!tensor || tensor->rank() != 4)
    return emitter.expected(argument, "a tensor [batch, heads, length, width]",
                            "split the heads with reshape and transpose; 'x[:, None]' is one head");
  return emitter.floats(argument);
}

/// `tensor`, with the size that `model` has along `axis`.
Result<Tensor> agreeing(Emitter &emitter, Position position, const Tensor &tensor,
                        const Tensor &model, Axis axis, StringRef which) {
  constexpr std::array<StringRef, 4> kNames{"batch", "heads", "length", "width"};
  Shape shape(tensor.shape());
  const Size &wanted = model.shape()[axis];
  Complaint complaint{.position = position,
                      .hint = "each is [batch, heads, length, width]; give equal sizes one name"};
  complaint << which << StringRef(" differ in their ") << kNames[axis] << StringRef(": ")
            << model.shape() << StringRef(" and ") << tensor.shape();
  if (!emitter.canMatch(shape[axis], wanted))
    return emitter.error(complaint);
  NF_TRY(emitter.requireEqual(shape[axis], wanted, complaint));
  shape[axis] = wanted;
  return emitter.reshape(position, tensor, shape);
}

Status requireGroups(Emitter &emitter, Position position, const Size &heads, const Size &shared) {
  if (heads == shared)
    return {};
  Complaint complaint{.position = position, .hint = "k and v need a divisor of the heads of q"};
  complaint << heads << StringRef(" heads cannot share ") << shared << StringRef(" equally");
  NF_TRY(emitter.requireAtLeast(shared, 1, complaint));
  return emitter.requireEqual(mod(heads, shared), 0, complaint);
}

Result<mlir::Value> maskOf(const BuiltinCall &call, const Tensor &q, const Tensor &k) {
  Emitter &emitter = call.emitter;
  const Argument &given = call[3];
  if (given.value.isNone())
    return mlir::Value();
  const auto *tensor = given.value.as<Tensor>();
  if (!tensor || tensor->isNumber)
    return emitter.expected(given, "a mask or None", "pass causal= and scale= by name");
  NF_ASSIGN(mask, emitter.tensor(given));
  Shape shape(q.shape());
  shape[kWidth] = k.shape()[kLength];
  const mlir::Value zero = emitter.constant(given.position, 0);
  const Tensor scores{
      emitter.make<BroadcastOp>(given.position, typeOf(zero).withShape(shape), zero)};
  NF_ASSIGN(fitted, broadcastTo(emitter, given.position, mask, scores));
  return fitted.value;
}

Result<mlir::Value> scaleOf(const BuiltinCall &call, const Size &width) {
  Emitter &emitter = call.emitter;
  if (call[5].value.isNone()) {
    const Size terms = max(width, 1);
    if (std::optional<int64_t> known = terms.constant())
      return emitter.constant(call.position, 1 / std::sqrt(static_cast<double>(*known)));
    NF_ASSIGN(count, emitter.floats({terms, call.position}));
    return emitter.make<RsqrtOp>(call.position, count.value);
  }
  NF_ASSIGN(scale, emitter.floats(call[5]));
  if (scale.rank() > 0)
    return emitter.expected(call[5], "a number or None", "multiply q by a tensor of scales");
  return scale.value;
}

Result<Value> attention(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  std::array<Tensor, 3> operands;
  auto &[q, k, v] = operands;
  for (auto [index, operand] : llvm::enumerate(operands)) {
    NF_ASSIGN(given, headsOf(emitter, call[index]));
    operand = given;
  }
  for (Axis axis : {kBatch, kWidth}) {
    NF_ASSIGN(keys, agreeing(emitter, call[1].position, k, q, axis, "q and k"));
    k = keys;
  }
  for (Axis axis : {kBatch, kHeads, kLength}) {
    NF_ASSIGN(values, agreeing(emitter, call[2].position, v, k, axis, "k and v"));
    v = values;
  }
  NF_TRY(requireGroups(emitter, call[1].position, q.shape()[kHeads], k.shape()[kHeads]));
  NF_ASSIGN(mask, maskOf(call, q, k));
  NF_ASSIGN(isCausal, emitter.truth(call[4]));
  NF_ASSIGN(scale, scaleOf(call, q.shape()[kWidth]));

  Shape shape(q.shape());
  shape[kWidth] = v.shape()[kWidth];
  roundForProduct(emitter, call.position, operands);
  return Value(Tensor{emitter.make<AttentionOp>(call.position, typeOf(scale).withShape(shape),
                                                q.value, k.value, v.value, scale, mask, isCausal)});
}

} // namespace

std::vector<Builtin> attentionBuiltins() {
  const Value none = None{};
  return {{"attention",
           {"q", "k", "v", {"mask", none}, {"causal", false}, {"scale", none}},
           attention}};
}

} // namespace nf::frontend
