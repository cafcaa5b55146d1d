// A tape's ready-made calls, from bundles of ready_made.fuse.
#include "../ChannelsLast.h"
#include "../Shipped.h"

#include "normfuse/Runtime/Tape.h"

namespace nf {
namespace {

Result<Kernel> kernelFor(const std::string &name, const Tape &tape) {
  NF_ASSIGN(function, shippedFunction(name, tape.device()));
  return Kernel(function, tape.device());
}

/// Of no axes, if `input` is not a valid tensor; the call then says so.
TensorView layoutOf(const Input &input) {
  if (const auto *variable = std::get_if<Variable>(&input.value))
    return {static_cast<void *>(nullptr), variable->dtype(), variable->shape(),
            variable->strides()};
  const auto *argument = std::get_if<Argument>(&input.value);
  return argument && argument->tensor.extent() ? argument->tensor : TensorView();
}

int64_t countOf(std::span<const int64_t> sizes) {
  return TensorView(static_cast<void *>(nullptr), DType::F32, sizes).elementCount();
}

/// Calls with the leading axes of `x` as one.
template <typename... Rest>
Variable callOnRows(Tape &tape, const std::string &name, const Input &x, const Rest &...rest) {
  const TensorView view = layoutOf(x);
  if (view.rank == 0 || view.rank == 2)
    return tape.call(kernelFor(name, tape), x, rest...);
  std::vector<int64_t> sizes(view.shape().begin(), view.shape().end());
  const Variable rows = tape.reshape(x, {countOf(view.shape().first(view.rank - 1)), sizes.back()});
  const Variable y = tape.call(kernelFor(name, tape), rows, rest...);
  sizes.back() = y.isTensor() ? y.shape().back() : 0;
  return tape.reshape(y, sizes);
}

} // namespace

Variable Tape::rmsNorm(const Input &x, const Input &w, double eps) {
  return callOnRows(*this, "rmsNorm", x, w, eps);
}

Variable Tape::layerNorm(const Input &x, const Input &gamma, const Input &beta, double eps) {
  return callOnRows(*this, "layerNorm", x, gamma, beta, eps);
}

Variable Tape::matMulBiasRelu(const Input &x, const Input &w, const Input &bias) {
  return callOnRows(*this, "matMulBiasRelu", x, w, bias);
}

Variable Tape::groupNormSilu(const Input &x, int64_t groups, const Input &gamma, const Input &beta,
                             double eps) {
  auto refuse = [&](const std::string &why) {
    fail(invalidArgument("groupNormSilu: " + why));
    return Variable();
  };
  const TensorView view = layoutOf(x);
  const int64_t channels = view.sizes[1];
  if (view.rank < 2 || groups < 1 || channels % groups != 0)
    return refuse("x must be a tensor of [N, C, ...], and groups a positive divisor of C");
  if (layoutOf(gamma).shape().size() != 1 || layoutOf(beta).shape().size() != 1)
    return refuse("gamma and beta must be tensors of [C]");
  const int64_t perGroup = channels / groups, positions = countOf(view.shape().subspan(2));
  std::vector<int64_t> strides;
  if (!view.isLaidOutAs({view.data, view.dtype, view.shape()})) {
    if (!view.isLaidOutAs(channelsLast(view)))
      return refuse("x must be dense, with its channels first or last");
    strides = {channels * positions, perGroup, 1, channels};
  }
  const Variable y =
      call(kernelFor("groupNormSilu", *this),
           reshape(x, {view.sizes[0], groups, perGroup, positions}, strides),
           reshape(gamma, {groups, perGroup}), reshape(beta, {groups, perGroup}), eps);
  return reshape(y, view.shape(), view.steps());
}

} // namespace nf
