// A tape's ready-made calls, compiled for their arguments like any others.
#include "normfuse/Compiler/Module.h"
#include "normfuse/Runtime/Tape.h"

namespace nf {
namespace {

constexpr const char *kSource = R"(
def rmsNorm(x: Tensor[..., D], w: Tensor[D] | None, eps: float):
    return rms_norm(x, w, eps)

def layerNorm(x: Tensor[..., D], gamma: Tensor[D] | None, beta: Tensor[D] | None, eps: float):
    return layer_norm(x, gamma, beta, eps)

def groupNormSilu(
    x: Tensor[N, C, ...], groups: int, gamma: Tensor[C] | None, beta: Tensor[C] | None, eps: float
):
    return silu(group_norm(x, groups, gamma, beta, eps))

def matMulBiasRelu(x: Tensor[..., K], w: Tensor[K, N], bias: Tensor[N] | None):
    return relu(x @ w if bias is None else x @ w + bias)
)";

Result<Kernel> kernelFor(std::string_view name, const Tape &tape) {
  // Never destroyed, so that it can be used while the process exits.
  static const auto *module = new Result(Module::parse(kSource, "<ready made>"));
  return *module ? (*module)->kernel(name, tape.device()) : module->status();
}

} // namespace

Variable Tape::rmsNorm(const Input &x, const Input &w, double eps) {
  return call(kernelFor("rmsNorm", *this), x, w, eps);
}

Variable Tape::layerNorm(const Input &x, const Input &gamma, const Input &beta, double eps) {
  return call(kernelFor("layerNorm", *this), x, gamma, beta, eps);
}

Variable Tape::groupNormSilu(const Input &x, int64_t groups, const Input &gamma, const Input &beta,
                             double eps) {
  return call(kernelFor("groupNormSilu", *this), x, groups, gamma, beta, eps);
}

Variable Tape::matMulBiasRelu(const Input &x, const Input &w, const Input &bias) {
  return call(kernelFor("matMulBiasRelu", *this), x, w, bias);
}

} // namespace nf
