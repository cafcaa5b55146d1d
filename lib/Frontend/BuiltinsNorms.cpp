// The named norms.
#include "Broadcast.h"
#include "Builtins.h"
#include "States.h"

using llvm::ArrayRef;
using llvm::StringRef;
using llvm::Twine;

namespace nf::frontend {
namespace {

/// An operand of the norm of `x`.
Result<mlir::Value> operand(Emitter &emitter, const Argument &argument, const Tensor &x) {
  NF_ASSIGN(tensor, emitter.floats(argument));
  NF_ASSIGN(fitted, broadcastTo(emitter, argument.position, tensor, x));
  return fitted.value;
}

/// A number in a weight's place is most likely an `eps` or a width, so it is refused.
Status checkWeight(const BuiltinCall &call, const Argument &given) {
  const auto *tensor = given.value.as<Tensor>();
  if (tensor && !tensor->isNumber)
    return {};
  const bool isShape = given.value.is<Tuple>() || given.value.is<Size>();
  return call.emitter.expected(given, "a tensor or None",
                               isShape
                                   ? quoted(call.name) + " takes no shape; the default is axis=-1"
                                   : "pass an epsilon by name, as eps=");
}

/// Null for None.
Result<mlir::Value> weight(const BuiltinCall &call, size_t index, const Tensor &x) {
  if (call[index].value.isNone())
    return mlir::Value();
  NF_TRY(checkWeight(call, call[index]));
  return operand(call.emitter, call[index], x);
}

Result<Value> rmsNorm(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  NF_ASSIGN(x, emitter.floats(call[0]));
  NF_ASSIGN(axis, emitter.axis(call[4], x.shape()));
  NF_ASSIGN(w, weight(call, 1, x));
  NF_ASSIGN(eps, operand(emitter, call[2], x));
  NF_ASSIGN(plusOne, emitter.truth(call[3]));
  return Value(resultOf(emitter.make<RmsNormOp>(call.position, x.value.getType(), x.value, eps, w,
                                                plusOne && w, static_cast<uint64_t>(axis)),
                        x));
}

Result<Value> layerNorm(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  NF_ASSIGN(x, emitter.floats(call[0]));
  NF_ASSIGN(axis, emitter.axis(call[4], x.shape()));
  NF_ASSIGN(gamma, weight(call, 1, x));
  NF_ASSIGN(beta, weight(call, 2, x));
  NF_ASSIGN(eps, operand(emitter, call[3], x));
  return Value(resultOf(emitter.make<LayerNormOp>(call.position, x.value.getType(), x.value, eps,
                                                  gamma, beta, static_cast<uint64_t>(axis)),
                        x));
}

/// The first argument, which is `[N, C, ...]`.
Result<Tensor> image(const BuiltinCall &call, int leastRank) {
  NF_ASSIGN(x, call.emitter.floats(call[0]));
  if (x.rank() < leastRank)
    return call.emitter.expected(call[0], "a tensor of at least " + Twine(leastRank) + " axes",
                                 quoted(call.name) + " takes [N, C, ...]");
  return x;
}

Shape channelShape(const Tensor &x) {
  Shape shape(x.rank(), Size(1));
  shape[1] = x.shape()[1];
  return shape;
}

/// A `[C]` as `[1, C, 1, ...]`; null for None.
Result<mlir::Value> perChannel(const BuiltinCall &call, size_t index, const Tensor &x) {
  Emitter &emitter = call.emitter;
  const Argument &given = call[index];
  if (given.value.isNone())
    return mlir::Value();
  NF_TRY(checkWeight(call, given));
  NF_ASSIGN(tensor, emitter.floats(given));
  const Size &channels = x.shape()[1];
  Complaint complaint{.position = given.position, .hint = "the channels are axis 1 of the input"};
  complaint << StringRef("expected one value for each channel, ") << ArrayRef(channels)
            << StringRef(", found ") << tensor.shape();
  if (tensor.rank() != 1 || !emitter.canMatch(channels, tensor.shape()[0]))
    return emitter.error(complaint);
  NF_TRY(emitter.requireEqual(channels, tensor.shape()[0], complaint));
  return emitter.reshape(given.position, tensor, channelShape(x)).value;
}

Result<mlir::Value> number(Emitter &emitter, const Argument &argument) {
  NF_ASSIGN(tensor, emitter.floats(argument));
  if (tensor.rank() > 0)
    return emitter.expected(argument, "a number", "pass a float");
  return tensor.value;
}

Result<mlir::Value> epsilon(Emitter &emitter, const Argument &argument) {
  NF_ASSIGN(eps, number(emitter, argument));
  if (!(constantOf(eps).value_or(1) > 0))
    return emitter.error(argument.position, "eps must be positive", "leave it out for 1e-5");
  return eps;
}

Result<Value> groupNorm(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  NF_ASSIGN(x, image(call, 2));
  NF_ASSIGN(gamma, perChannel(call, 2, x));
  NF_ASSIGN(beta, perChannel(call, 3, x));
  NF_ASSIGN(eps, epsilon(emitter, call[4]));
  NF_ASSIGN(wantsStatistics, emitter.truth(call[5]));
  NF_ASSIGN(groups, emitter.integer(call[1], "the number of groups"));
  if (groups < 1)
    return emitter.error(call[1].position, "there cannot be " + Twine(groups) + " groups",
                         "1 group normalises a whole sample, and C groups each channel");
  Complaint complaint{.position = call.position, .hint = "choose a divisor of the channels"};
  complaint << x.shape()[1] << " channels do not divide into " + std::to_string(groups) + " groups";
  NF_TRY(emitter.requireEqual(mod(x.shape()[1], groups), 0, complaint));

  const mlir::Type statistic = typeOf(x.value).withShape({x.shape()[0], groups});
  auto op = emitter.create<GroupNormOp>(call.position, x.value.getType(), statistic, statistic,
                                        x.value, eps, gamma, beta, static_cast<uint64_t>(groups));
  const Tensor y{op.getResult()};
  if (!wantsStatistics)
    return Value(y);
  const DType type = (gamma ? *call[2].value.as<Tensor>() : x).dtype.value_or(emitter.storageType);
  return Value(Tuple{{y, Tensor{op.getMean(), type, true}, Tensor{op.getRstd(), type, true}},
                     {"out", "mean", "rstd"}});
}

Result<Value> instanceNorm(const BuiltinCall &call) {
  NF_ASSIGN(x, image(call, 3));
  NF_ASSIGN(gamma, perChannel(call, 1, x));
  NF_ASSIGN(beta, perChannel(call, 2, x));
  NF_ASSIGN(eps, epsilon(call.emitter, call[3]));
  return Value(Tensor{call.emitter.make<LayerNormOp>(call.position, x.value.getType(), x.value, eps,
                                                     gamma, beta, uint64_t{2})});
}

Status checkRunning(const BuiltinCall &call, bool isTraining) {
  const Emitter &emitter = call.emitter;
  if (isTraining && call[1].value.isNone() && call[2].value.isNone())
    return {};
  for (const Argument &running : call.arguments.slice(1, 2)) {
    if (running.value.isNone())
      return emitter.expected(running, "a running statistic",
                              "pass both; in training, both may be None");
    if (isTraining && !isWritableState(running.value))
      return emitter.expected(running, "a State", "training updates it; annotate it as State[C]");
  }
  if (isTraining &&
      call[1].value.as<Tensor>()->link->state == call[2].value.as<Tensor>()->link->state)
    return emitter.error(call[2].position, "the running mean and variance share a State",
                         "give each a parameter of its own");
  return {};
}

Result<Value> batchNorm(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  NF_ASSIGN(x, image(call, 2));
  NF_ASSIGN(isTraining, emitter.truth(call[5]));
  NF_TRY(checkRunning(call, isTraining));
  NF_ASSIGN(mean, perChannel(call, 1, x));
  NF_ASSIGN(variance, perChannel(call, 2, x));
  NF_ASSIGN(gamma, perChannel(call, 3, x));
  NF_ASSIGN(beta, perChannel(call, 4, x));
  NF_ASSIGN(momentum, number(emitter, call[6]));
  NF_ASSIGN(eps, isTraining ? epsilon(emitter, call[7]) : number(emitter, call[7]));
  if (isTraining) {
    const Size count = x.shape()[0] * product(x.shape().drop_front(2));
    Complaint complaint{.position = call.position, .hint = "one value has no variance"};
    complaint << StringRef("training needs more than 1 value for each channel, but the input is ")
              << x.shape();
    NF_TRY(emitter.requireAtLeast(max(count - 1, 1 - count), 1, complaint));
  }

  const mlir::Type statistic = typeOf(x.value).withShape(channelShape(x));
  const bool isTracked = static_cast<bool>(mean);
  if (!isTracked)
    mean = variance =
        emitter.make<BroadcastOp>(call.position, statistic, emitter.constant(call.position, 0));
  auto op =
      emitter.create<BatchNormOp>(call.position, x.value.getType(), statistic, statistic, x.value,
                                  mean, variance, momentum, eps, gamma, beta, isTraining);
  for (unsigned index = 1; index <= 2 && isTraining && isTracked; ++index) {
    const Tensor moved = emitter.reshape(call.position, Tensor{op->getResult(index)},
                                         call[index].value.as<Tensor>()->shape());
    NF_TRY(updateState(emitter, call[index], {moved, call.position}));
  }
  return Value(Tensor{op.getResult()});
}

/// The running mean, the running variance or the count of a streaming norm.
Result<Tensor> streamState(const BuiltinCall &call, size_t index, bool isFrozen) {
  Emitter &emitter = call.emitter;
  const Argument &given = call[index];
  if (isFrozen)
    return emitter.floats(given);
  if (!isWritableState(given.value))
    return emitter.expected(given, "a State", "each sample updates it; annotate it as State[...]");
  const auto &state = given.value.as<Tensor>()->link->state;
  if (byteWidth(state->dtype) < 4)
    return emitter.error(given.position, quoted(state->name) + " has too few digits to keep count",
                         "pass a state of f32 or f64");
  for (const Argument &other : call.arguments.slice(1, index - 1))
    if (other.value.as<Tensor>()->link->state == state)
      return emitter.error(given.position, quoted(state->name) + " is passed twice",
                           "give each statistic a parameter of its own");
  return emitter.floats(given);
}

Result<mlir::Value> perUnit(Emitter &emitter, Position position, const Tensor &tensor,
                            ArrayRef<Size> units) {
  Complaint complaint{.position = position,
                      .hint = "x is one sample, or has samples along its first axis"};
  complaint << StringRef("expected one value for each unit, ") << units << StringRef(", found ")
            << tensor.shape();
  if (tensor.shape().size() != units.size())
    return emitter.error(complaint);
  for (auto [wanted, found] : llvm::zip_equal(units, tensor.shape())) {
    if (!emitter.canMatch(wanted, found))
      return emitter.error(complaint);
    NF_TRY(emitter.requireEqual(wanted, found, complaint));
  }
  return emitter.reshape(position, tensor, units).value;
}

Result<Value> streamNorm(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  NF_ASSIGN(given, emitter.floats(call[0]));
  NF_ASSIGN(isFrozen, emitter.truth(call[7]));
  NF_ASSIGN(wantsStatistics, emitter.truth(call[8]));
  std::vector<Tensor> states;
  for (size_t index = 1; index <= 3; ++index) {
    NF_ASSIGN(state, streamState(call, index, isFrozen));
    states.push_back(state);
  }
  Shape shape(given.shape());
  if (given.rank() <= states[0].rank())
    shape.insert(shape.begin(), 1);
  else if (!isFrozen && shape.front() != 1)
    NF_TRY(emitter.checkOutsideLoop(call.position, "a block of samples", "pass one at a time"));
  const Tensor x = emitter.reshape(call.position, given, shape);
  const ArrayRef<Size> units = x.shape().drop_front();
  NF_ASSIGN(mean, perUnit(emitter, call[1].position, states[0], units));
  NF_ASSIGN(variance, perUnit(emitter, call[2].position, states[1], units));
  NF_ASSIGN(seen, product(states[2].shape()) == 1
                      ? Result<mlir::Value>(emitter.reshape(call.position, states[2], {}).value)
                      : perUnit(emitter, call[3].position, states[2], units));
  NF_ASSIGN(gamma, weight(call, 4, x));
  NF_ASSIGN(beta, weight(call, 5, x));
  NF_ASSIGN(window, number(emitter, call[6]));
  if (constantOf(window).value_or(0) > 0x1p24 && states[2].dtype == DType::F32)
    return emitter.error(call[6].position, "an f32 cannot count past 2**24",
                         "choose a shorter window, or keep the count in f64");

  const mlir::Type each = x.value.getType();
  auto op = emitter.create<StreamNormOp>(call.position, each, each, each, each, mean.getType(),
                                         mean.getType(), seen.getType(), x.value, mean, variance,
                                         seen, window, gamma, beta, isFrozen);
  const mlir::Value moved[] = {op.getNewMean(), op.getNewVar(), op.getNewSeen()};
  for (size_t index = 0; index < states.size() && !isFrozen; ++index)
    NF_TRY(updateState(
        emitter, call[index + 1],
        {emitter.reshape(call.position, {moved[index]}, states[index].shape()), call.position}));
  Tuple results{.names = {"out", "sample", "normalised", "scale"}};
  for (mlir::Value result : op.getResults().take_front(results.names.size()))
    results.values.emplace_back(emitter.reshape(call.position, {result}, given.shape()));
  return wantsStatistics ? Value(std::move(results)) : results.values.front();
}

} // namespace

std::vector<Builtin> normBuiltins() {
  const Value none = None{}, last = Size(-1);
  const Builtin::Parameter gamma{"gamma", none}, beta{"beta", none}, eps{"eps", 1e-5};
  return {
      {"rms_norm", {"x", {"w", none}, {"eps", 1e-6}, {"plus_one", false}, {"axis", last}}, rmsNorm},
      {"layer_norm", {"x", gamma, beta, eps, {"axis", last}}, layerNorm},
      {"group_norm", {"x", "groups", gamma, beta, eps, {"stats", false}}, groupNorm},
      {"instance_norm", {"x", gamma, beta, eps}, instanceNorm},
      {"batch_norm",
       {"x",
        "running_mean",
        "running_var",
        gamma,
        beta,
        {"training", false},
        {"momentum", 0.1},
        eps},
       batchNorm,
       /*updatesState=*/true},
      {"stream_norm",
       {"x",
        "running_mean",
        "running_var",
        "seen",
        "gamma",
        "beta",
        "window",
        {"frozen", false},
        {"stats", false}},
       streamNorm,
       /*updatesState=*/true},
  };
}

} // namespace nf::frontend
