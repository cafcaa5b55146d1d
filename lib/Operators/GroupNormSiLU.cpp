// Checks the tensors of GroupNorm+SiLU, and views them as operators.fuse has them.
#include "normfuse/Operators/GroupNormSiLU.h"

#include "ChannelsLast.h"
#include "Shipped.h"

#include "normfuse/Runtime/C/Handles.h"

#include <algorithm>
#include <cmath>

namespace nf {
namespace {

struct Given {
  Argument x, gamma, beta, out, mean, rstd;
  int64_t groups;
  double eps;
};

TensorView withShape(TensorView view, std::initializer_list<int64_t> sizes,
                     std::initializer_list<int64_t> strides = {}) {
  view.setShape(sizes, strides);
  return view;
}

/// Passes a tensor that was left out.
Status require(const std::string &name, const Argument &given, const TensorView &wanted) {
  if (!given.isTensor() || given.tensor.isLaidOutAs(wanted))
    return {};
  if (given.tensor.str() != wanted.str())
    return invalidArgument(name + " is " + given.tensor.str() + ", but must be " + wanted.str());
  return invalidArgument(name + " must have the strides " +
                         str(std::vector<Size>(wanted.steps().begin(), wanted.steps().end())));
}

class Viewer {
public:
  Viewer(const Given &given, const Device &device, nf_executor &executor)
      : given_(given), x_(given.x.tensor), device_(device), executor_(executor) {}

  Status fillExecutor() {
    NF_TRY(checkInput());
    NF_ASSIGN(input, grouped(x_));
    NF_TRY(require("out", given_.out, x_));
    NF_ASSIGN(output, grouped(given_.out.tensor));
    NF_ASSIGN(gamma, weight("gamma", given_.gamma, 1, x_.dtype));
    NF_ASSIGN(beta, weight("beta", given_.beta, 0, gamma.dtype));
    NF_ASSIGN(mean, statistic("mean", given_.mean, gamma.dtype));
    NF_ASSIGN(rstd, statistic("rstd", given_.rstd, gamma.dtype));
    executor_.arguments = {input, gamma, beta, given_.eps};
    executor_.outputs = {output, mean, rstd};
    return {};
  }

private:
  int64_t channels() const { return x_.sizes[1]; }

  Status checkInput() const {
    if (x_.rank < 2)
      return invalidArgument("x has rank " + std::to_string(x_.rank) + ", but needs 2 to 8");
    if (x_.dtype != DType::F32 && x_.dtype != DType::F16 && x_.dtype != DType::BF16)
      return invalidArgument("x is " + x_.str() + ", but must be of f32, f16 or bf16");
    // An empty batch hides the other sizes from the check of the extent.
    TensorView sample = x_;
    for (int64_t &size : sample.sizes)
      size = std::max<int64_t>(size, 1);
    sample.strides = {};
    if (!sample.extent())
      return invalidArgument("x is too large to address");
    if (given_.groups < 1 || channels() % given_.groups != 0)
      return invalidArgument("groups is " + std::to_string(given_.groups) +
                             ", but must be a positive divisor of the " +
                             std::to_string(channels()) + " channels of x");
    if (!(given_.eps > 0) || std::isinf(given_.eps))
      return invalidArgument("eps must be positive and finite");
    return {};
  }

  Result<TensorView> grouped(const TensorView &tensor) const {
    int64_t positions = 1, perGroup = channels() / given_.groups;
    for (int64_t size : tensor.shape().subspan(2))
      positions *= size;
    std::initializer_list<int64_t> sizes = {tensor.sizes[0], given_.groups, perGroup, positions};
    if (tensor.isLaidOutAs(TensorView(tensor.data, tensor.dtype, tensor.shape())))
      return withShape(tensor, sizes);
    if (tensor.isLaidOutAs(channelsLast(tensor)))
      return withShape(tensor, sizes, {channels() * positions, perGroup, 1, channels()});
    return invalidArgument("x must be dense, with its channels first or last");
  }

  /// One that is left out is filled with `neutral`.
  Result<TensorView> weight(const std::string &name, const Argument &given, double neutral,
                            DType usualType) {
    TensorView view = given.tensor;
    if (!given.isTensor()) {
      view.dtype = usualType;
      NF_ASSIGN(host, Tensor::allocate(Device::cpu(), withShape(view, {channels()})));
      for (int64_t channel = 0; channel < channels(); ++channel)
        storeElement(usualType, static_cast<char *>(host.data) + channel * byteWidth(usualType),
                     neutral);
      NF_ASSIGN(filled, Tensor::upload(device_, host));
      view = executor_.owned.emplace_back(filled);
    }
    if (view.dtype != x_.dtype && view.dtype != DType::F32)
      return invalidArgument(name + " is " + view.str() + ", but must be of x's type or of f32");
    NF_TRY(require(name, given, withShape(view, {channels()})));
    return withShape(view, {given_.groups, channels() / given_.groups});
  }

  /// One that is left out goes to the executor's own memory.
  Result<TensorView> statistic(const std::string &name, const Argument &given, DType type) {
    TensorView wanted(given.tensor.data, type, {x_.sizes[0], given_.groups});
    NF_TRY(require(name, given, wanted));
    if (given.isTensor())
      return given.tensor;
    NF_ASSIGN(spare, Tensor::allocate(device_, wanted));
    return TensorView(executor_.owned.emplace_back(spare));
  }

  const Given &given_;
  const TensorView &x_;
  const Device &device_;
  nf_executor &executor_;
};

/// Gives a code of the C ABI. Null and NF_NONE both leave `to` as None.
int readTensor(const std::string &name, const nf_argument *from, bool isOptional, Argument &to) {
  if (!from || from->kind == NF_NONE)
    return isOptional ? NF_OK : c::reportNull(name);
  if (!c::import(from, {&to, 1}) || !to.isTensor())
    return c::report(invalidArgument(name + " must be a tensor of a known element type"));
  if (!to.tensor.extent())
    return c::report(invalidArgument(
        name + " has a rank above 8 or a negative size, or is too large to address"));
  return c::lacksMemory(to) ? c::reportNull("the data of " + name) : NF_OK;
}

} // namespace
} // namespace nf

int nf_group_norm_silu_prepare(const nf_device *device, const nf_argument *x,
                               const nf_argument *gamma, const nf_argument *beta, int64_t groups,
                               double eps, const nf_argument *out, const nf_argument *mean,
                               const nf_argument *rstd, size_t *workspace_bytes,
                               nf_executor **executor) {
  using namespace nf;
  if (executor)
    *executor = nullptr;
  if (!device || !workspace_bytes || !executor)
    return c::reportNull(!device ? "device" : !executor ? "executor" : "workspace_bytes");
  Given given{.groups = groups, .eps = eps};
  for (auto [name, from, isOptional, to] :
       {std::tuple("x", x, false, &given.x), std::tuple("gamma", gamma, true, &given.gamma),
        std::tuple("beta", beta, true, &given.beta), std::tuple("out", out, false, &given.out),
        std::tuple("mean", mean, true, &given.mean), std::tuple("rstd", rstd, true, &given.rstd)})
    if (int failure = readTensor(name, from, isOptional, *to))
      return failure;

  auto made = std::make_unique<nf_executor>();
  if (int failure = c::report(Viewer(given, device->value, *made).fillExecutor()))
    return failure;
  Result<std::shared_ptr<Function>> function = shippedFunction("group_norm_silu", device->value);
  if (!function)
    return c::report(function.status());
  return c::prepare(std::move(made), **function, device->value, workspace_bytes, executor);
}

int nf_group_norm_silu(void *workspace, size_t workspace_bytes, const nf_executor *executor,
                       void *stream) {
  nf_resources resources{
      .stream = stream, .workspace = workspace, .workspace_bytes = workspace_bytes};
  return nf_executor_run(executor, &resources);
}
