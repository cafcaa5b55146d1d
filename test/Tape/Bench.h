// A tape on a device, and the interpreter's gradients of the same work written as one function.
#pragma once

#include "../Runtime/Rms.h"

#include "normfuse/Compiler/Reference.h"
#include "normfuse/Simulator/Simulator.h"
#include "normfuse/normfuse.h"

namespace nf::test {

inline constexpr const char *kPieces = R"(
def scale(x: Tensor[N, D], w: Tensor[D]):
    return tanh(x * w)

def mix(a: Tensor[N, D], b: Tensor[N, D]):
    return a * sigmoid(b)

def add_rms(x: Tensor[N, D], residual: Tensor[N, D], w: Tensor[D]):
    h = x + residual
    y = rms_norm(h, w)
    return y, h

def energy(x: Tensor[N, D]):
    return mean(x * x)

def drop(x: Tensor[N, D], p: float, seed: Seed):
    return dropout(x, p, seed)

def bump(s: State[...], by: float = 1.0):
    s += by
    return sum(s)

def power(x: Tensor[N, D], n: int):
    return x ** n

def whole_shared(x: Tensor[N, D], w: Tensor[D]):
    a = scale(x, w)
    y, h = add_rms(mix(a, a), a, w)
    return energy(mix(y, scale(h, w)))

def whole_unused(x: Tensor[N, D], w: Tensor[D]):
    y, h = add_rms(scale(x, w), x, w)
    return energy(y)

def whole_roots(x: Tensor[N, D], w: Tensor[D]):
    a = scale(x, w)
    return a, scale(a, w)

def whole_simple(x: Tensor[N, D], w: Tensor[D]):
    return energy(scale(x, w))

def whole_dropped(x: Tensor[N, D], w: Tensor[D], p: float, seed: Seed):
    return energy(drop(scale(x, w), p, seed))

def whole_turned(x: Tensor[N, D], w: Tensor[D]):
    a = scale(x, w)
    return energy(mix(a, reshape(reshape(a, (D, N)).T, (N, D))))

def whole_ready_made(x: Tensor[N, C, S], g: Tensor[S], w: Tensor[S, S], b: Tensor[S], c: Tensor[C]):
    h = layer_norm(relu(rms_norm(x, g) @ w + b), g, b)
    return silu(group_norm(h, 2, c, c))
)";

inline Floats floatsOf(const TensorView &host) {
  Floats values;
  for (int64_t i = 0; i < host.elementCount(); ++i)
    values.push_back(static_cast<float>(
        loadElement(host.dtype, static_cast<char *>(host.data) + i * byteWidth(host.dtype))));
  return values;
}

/// The same numbers on the host and on a device.
struct Twin : Tensor {
  Tensor host;
};

/// `card` is the code for a real card, on the simulator's driver.
class Bench : public testing::Test {
protected:
  explicit Bench(const std::string &name = "cpu")
      : device(name == "card" ? Device::cuda(driver) : must(Device::parse(name))) {}

  static const Module &module() {
    static const Module parsed = must(Module::parse(kPieces, "pieces.fuse"));
    return parsed;
  }
  Kernel kernel(std::string_view name) const { return must(own.kernel(name, device)); }

  Twin filled(std::initializer_list<int64_t> sizes, const std::function<double()> &next,
              DType type = DType::F32) const {
    Tensor host =
        must(Tensor::allocate(Device::cpu(), {static_cast<void *>(nullptr), type, sizes}));
    for (int64_t i = 0; i < host.elementCount(); ++i)
      storeElement(type, static_cast<char *>(host.data) + i * byteWidth(type), next());
    return {must(Tensor::upload(device, host)), host};
  }
  Twin noise(std::initializer_list<int64_t> sizes, DType type = DType::F32) {
    return filled(sizes, [&] { return std::uniform_real_distribution<>(-2, 2)(random); }, type);
  }
  Floats contents(const TensorView &view) const {
    return floatsOf(must(Tensor::download(device, view)));
  }
  Floats read(const Variable &variable) const { return floatsOf(must(tape.read(variable))); }

  struct Exact {
    std::vector<Floats> results, gradients;
  };
  /// With no cotangents, that of the one result is 1.
  static Exact exact(std::string_view name, List<Argument> arguments,
                     std::vector<Argument> cotangents = {}) {
    const float one = 1;
    if (cotangents.empty())
      cotangents.emplace_back(TensorView(&one, DType::F32, std::span<const int64_t>()));
    ReferenceValues values = must(evaluateReference(module().source(), name, arguments, cotangents,
                                                    floatTensorsOf(arguments)));
    Exact all;
    for (const ReferenceTensor &tensor : values.results)
      all.results.emplace_back(tensor.values.begin(), tensor.values.end());
    for (const ReferenceTensor &tensor : values.gradients)
      all.gradients.emplace_back(tensor.values.begin(), tensor.values.end());
    return all;
  }
  static auto isClose(Floats expected, float factor = 1, float tolerance = 2e-5F) {
    float largest = 0;
    for (float &value : expected)
      largest = std::max(largest, std::abs(value *= factor));
    return testing::Pointwise(testing::FloatNear(tolerance * largest), expected);
  }

  sim::Simulator simulator;
  cuda::Driver driver = simulator.driver();
  Device device;
  /// A module keeps its devices, so one that has seen `driver` may not outlive it.
  Module own = device.kind() == Device::Kind::CUDA ? module().tuned({}) : module();
  Tape tape{device};
  std::mt19937 random;
};

class AnyDevice : public Bench, public testing::WithParamInterface<std::string> {
protected:
  AnyDevice() : Bench(GetParam()) {}
  void SetUp() override {
    if (Result<DeviceInfo> info = device.info(); !info)
      GTEST_SKIP() << info.status().message();
    x = noise({6, 40});
    w = noise({40});
  }

  Twin x, w;
};

} // namespace nf::test
