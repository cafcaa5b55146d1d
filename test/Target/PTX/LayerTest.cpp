// Products from source text, through the runtime.
#include "Harness.h"
#include "Ptxas.h"

#include "normfuse/Compiler/Reference.h"
#include "normfuse/IO/Elements.h"

#include <random>

namespace nf::test {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::Not;

constexpr const char *kLayers = R"(
def dense(x: Tensor[M, K], w: Tensor[K, N], b: Tensor[N]):
    return relu(x @ w + b)

def dense_gelu(x: Tensor[M, K], w: Tensor[K, N], b: Tensor[N]):
    return gelu(x @ w + b)

def gated(x: Tensor[M, K], w: Tensor[K, N], u: Tensor[K, N]):
    h = rms_norm(x)
    return silu(h @ w) * (h @ u)
)";

/// A call of `dense` on whole numbers, so that every result is one rounding of the exact value.
class Dense {
public:
  Dense(const Device &device, DType dtype, int64_t m, int64_t k, int64_t n)
      : device_(device), dtype_(dtype), arguments_{add({m, k}), add({k, n}), add({n})},
        cotangents_{add({m, n})} {}

  /// Runs both directions, for the gradients in `names`.
  void expectRight(const Module &module, const Kernel &kernel,
                   const std::vector<std::string> &names) const {
    std::vector<Argument> arguments = onDevice(0, 3), cotangents = onDevice(3, 1);
    NF_ASSERT_ASSIGN(results, kernel.allocateResults(arguments));
    NF_ASSERT_ASSIGN(pullback, kernel.forward(arguments, {results[0].tensor}));
    NF_ASSERT_ASSIGN(gradients, pullback.allocateGradients(cotangents));
    std::vector<Gradient> wanted;
    for (const NamedTensor &gradient : gradients)
      if (std::ranges::count(names, gradient.name) != 0)
        wanted.push_back({gradient.name, gradient.tensor});
    Status status = pullback.backward(cotangents, wanted);
    ASSERT_TRUE(status.ok()) << status.message();

    NF_ASSERT_ASSIGN(exact, evaluateReference(module.source(), "dense", arguments_, cotangents_,
                                              floatTensorsOf(arguments_)));
    expectRounded(results[0], exact.results[0]);
    for (size_t index = 0; index < gradients.size(); ++index)
      if (std::ranges::count(names, gradients[index].name) != 0)
        expectRounded(gradients[index], exact.gradients[index]);
  }

private:
  Argument add(const std::vector<int64_t> &shape) {
    TensorView view(static_cast<void *>(nullptr), dtype_, std::span(shape));
    const Tensor &tensor = host_.emplace_back(*Tensor::allocate(Device::cpu(), view));
    io::forEachElement(tensor, [&](char *element) {
      storeElement(dtype_, element, static_cast<double>(random_() % 7) - 3);
    });
    uploaded_.push_back(*Tensor::upload(device_, tensor));
    return tensor;
  }

  std::vector<Argument> onDevice(ptrdiff_t first, ptrdiff_t count) const {
    return {uploaded_.begin() + first, uploaded_.begin() + first + count};
  }

  void expectRounded(const NamedTensor &got, const ReferenceTensor &exact) const {
    NF_ASSERT_ASSIGN(host, Tensor::download(device_, got.tensor));
    auto next = exact.values.begin();
    int wrong = 0;
    io::forEachElement(host, [&](const char *element) {
      wrong += loadElement(dtype_, element) != roundTo(dtype_, *next++);
    });
    EXPECT_EQ(wrong, 0) << got.name;
  }

  Device device_;
  DType dtype_;
  std::minstd_rand random_;
  std::vector<Tensor> host_, uploaded_;
  std::vector<Argument> arguments_, cotangents_;
};

TEST(Layers, CheckWgmmaAgainstItsFallbackOnce) {
  sim::Simulator simulator({.card = sim::Card::sm90(4), .seed = 1});
  Device card = Device::cuda(simulator.driver());
  NF_ASSERT_ASSIGN(module, Module::parse(kLayers));
  NF_ASSERT_ASSIGN(kernel, module.tuned({{"tile", 256}}).kernel("dense", card));
  Dense call(card, DType::BF16, 139, 136, 200);
  auto kernelsOfCall = [&] {
    simulator.beginCounting();
    call.expectRight(module, kernel, {"x", "w", "b"});
    std::vector<std::string> names;
    for (const sim::LaunchCounts &launch : simulator.endCounting())
      names.push_back(launch.kernel);
    return names;
  };
  auto fallback = EndsWith("_fallback");
  auto own = Not(fallback);
  EXPECT_THAT(kernelsOfCall(), ElementsAre(fallback, own, fallback, own, fallback, own));
  EXPECT_THAT(kernelsOfCall(), ElementsAre(own, own, own));
}

TEST(Layers, SplitTheSamplesOfAWeightsGradient) {
  NF_ASSERT_ASSIGN(module, Module::parse(kLayers));
  for (const sim::Card &card : {sim::Card::sm80(4), sim::Card::sm90(4)}) {
    Device device = Device::sim({.card = card, .seed = 1});
    NF_ASSERT_ASSIGN(kernel, module.kernel("dense", device));
    device.simulator()->beginCounting();
    Dense(device, DType::F16, 2100, 72, 80).expectRight(module, kernel, {"w", "b"});
    EXPECT_THAT(device.simulator()->endCounting().back().kernel, EndsWith("_shares"));
  }
}

TEST(Layers, ReadAMaskOfBitsOutsideAProduct) {
  NF_ASSERT_ASSIGN(module, Module::parse(kLayers));
  Device device = Device::sim({.seed = 1});
  NF_ASSERT_ASSIGN(kernel, module.kernel("dense", device));
  for (DType dtype : {DType::BF16, DType::F32})
    for (int64_t columns : {64, 36, 77})
      Dense(device, dtype, 45, 16, columns).expectRight(module, kernel, {"b"});
}

TEST(Layers, SpillNothing) {
  if (!hasPtxas())
    GTEST_SKIP() << "ptxas was not found";
  NF_ASSERT_ASSIGN(module, Module::parse(kLayers));
  for (Target target : {Target::SM80, Target::SM90A}) {
    for (std::string function : {"dense", "dense_gelu", "gated"}) {
      std::vector<std::string> types{"?x1024xbf16", "1024x4096xbf16",
                                     function == "gated" ? "1024x4096xbf16" : "4096xbf16"};
      NF_ASSERT_ASSIGN(requests, module.requests(function, types,
                                                 {.target = {.target = target}, .backward = true}));
      for (const Request &request : requests) {
        NF_ASSERT_ASSIGN(program, compile(module.source(), request));
        EXPECT_EQ(complaintsOfPtxas(program, /*mayUseLocalMemory=*/false), "") << function;
      }
    }
  }
}

} // namespace
} // namespace nf::test
