// The compiler, the C ABI and the operators in one process share one runtime.
#include "normfuse/Operators/GroupNormSiLU.h"
#include "normfuse/normfuse.h"

#include <cstdio>

static nf::Status run() {
  nf_set_num_threads(3);
  std::printf("threads: %d\n", nf::ThreadPool::builtIn()->threads());

  NF_ASSIGN(module, nf::Module::parse("def twice(x: Tensor[N]):\n    return x * 2\n"));
  nf::Bundle made;
  NF_TRY(module.addToBundle(made, "twice", {"?xf32"}, {}));
  const std::string bytes = made.serialize();

  float x[] = {1, 2}, y[2] = {};
  const nf_argument argument{NF_TENSOR, NF_F32, 1, 1, x, {2}, {1}};
  void *const outputs[] = {y};
  const nf_dense_call call{&argument, 1, 0, outputs, 1};
  nf_device *device = nullptr;
  nf_bundle *bundle = nullptr;
  nf_function *twice = nullptr;
  if (nf_device_open("cpu", &device) || nf_bundle_read(bytes.data(), bytes.size(), &bundle) ||
      nf_bundle_function(bundle, "twice", &twice) || nf_run_dense(twice, device, &call, nullptr))
    return nf::invalidArgument(nf_last_error());
  std::printf("twice: %g %g\n", y[0], y[1]);

  size_t workspace = 0;
  nf_executor *executor = nullptr;
  nf_group_norm_silu_prepare(device, nullptr, nullptr, nullptr, 1, 1e-5, nullptr, nullptr, nullptr,
                             &workspace, &executor);
  std::printf("error: %s\n", nf_last_error());
  nf_function_free(twice);
  nf_bundle_free(bundle);
  nf_device_free(device);
  return {};
}

int main() {
  const nf::Status status = run();
  std::fputs(status.message().c_str(), stderr);
  return status ? 0 : 1;
}
