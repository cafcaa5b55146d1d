// Attention on both simulated cards: what it computes, what it moves, and what ptxas makes of it.
#include "Harness.h"
#include "Ptxas.h"

#include "normfuse/Compiler/Reference.h"
#include "normfuse/IO/Elements.h"

#include <cmath>
#include <random>

namespace nf::test {
namespace {

using testing::EndsWith;

constexpr const char *kSource = R"(
def causal(q: Tensor[B, H, T, E], k: Tensor[B, G, S, E], v: Tensor[B, G, S, E]):
    return attention(q, k, v, causal=True)

def capped(q: Tensor[B, H, T, E], k: Tensor[B, H, S, E], v: Tensor[B, H, S, E]):
    scores = 30 * tanh(q @ transpose(k, (0, 1, 3, 2)) / 100)
    return dropout(softmax(scores, -1), 0.1, 7) @ v
)";

struct Sizes {
  int64_t heads, rows, columns, width;
};

/// Both directions of a function with one head of keys, held to the interpreter.
class Call {
public:
  Call(Device device, DType dtype, const Sizes &sizes) : device_(std::move(device)), dtype_(dtype) {
    for (bool isQuery : {true, false, false, true})
      add({1, isQuery ? sizes.heads : 1, isQuery ? sizes.rows : sizes.columns, sizes.width});
  }

  void expectRight(const Module &module, const std::string &function = "causal") {
    NF_ASSERT_ASSIGN(kernel, module.kernel(function, device_));
    std::vector<Argument> arguments(uploaded_.begin(), uploaded_.end() - 1);
    std::vector<Argument> cotangents{uploaded_.back()};
    NF_ASSERT_ASSIGN(results, kernel.allocateResults(arguments));
    NF_ASSERT_ASSIGN(pullback, kernel.forward(arguments, {results[0].tensor}));
    NF_ASSERT_ASSIGN(gradients, pullback.allocateGradients(cotangents));
    std::vector<Gradient> wanted;
    for (const NamedTensor &gradient : gradients)
      wanted.push_back({gradient.name, gradient.tensor});
    Status status = pullback.backward(cotangents, wanted);
    ASSERT_TRUE(status.ok()) << status.message();

    arguments.assign(host_.begin(), host_.end() - 1);
    cotangents = {host_.back()};
    NF_ASSERT_ASSIGN(exact, evaluateReference(module.source(), function, arguments, cotangents,
                                              floatTensorsOf(arguments)));
    expectNear(results[0], exact.results[0]);
    for (size_t index = 0; index < gradients.size(); ++index)
      expectNear(gradients[index], exact.gradients[index]);
  }

private:
  void add(const std::vector<int64_t> &shape) {
    TensorView view(static_cast<void *>(nullptr), dtype_, std::span(shape));
    const Tensor &tensor = host_.emplace_back(*Tensor::allocate(Device::cpu(), view));
    io::forEachElement(tensor, [&](char *element) {
      storeElement(dtype_, element, static_cast<double>(random_() % 65) / 16 - 2);
    });
    uploaded_.push_back(*Tensor::upload(device_, tensor));
  }

  void expectNear(const NamedTensor &got, const ReferenceTensor &exact) const {
    NF_ASSERT_ASSIGN(host, Tensor::download(device_, got.tensor));
    double squares = 0, bound = dtype_ == DType::F16 ? 0x1p-7 : 2e-5;
    for (double value : exact.values)
      squares += value * value;
    double typical = std::sqrt(squares / static_cast<double>(exact.values.size()));
    auto next = exact.values.begin();
    int wrong = 0;
    io::forEachElement(host, [&](const char *element) {
      double value = *next++;
      wrong +=
          !(std::abs(loadElement(dtype_, element) - value) <= bound * (std::abs(value) + typical));
    });
    EXPECT_EQ(wrong, 0) << got.name;
  }

  Device device_;
  DType dtype_;
  std::minstd_rand random_;
  std::vector<Tensor> host_, uploaded_;
};

/// With warps in a random order.
std::vector<sim::LaunchCounts> countsOf(const sim::Card &card, DType dtype, const Sizes &sizes,
                                        const SymbolValues &schedule = {},
                                        const std::string &function = "causal") {
  Device device = Device::sim({.card = card, .seed = 1});
  device.simulator()->beginCounting();
  Call(device, dtype, sizes).expectRight(Module::parse(kSource)->tuned(schedule), function);
  return device.simulator()->endCounting();
}

TEST(Attention, HasNoBankConflicts) {
  for (const sim::Card &card : {sim::Card::sm80(), sim::Card::sm90()})
    for (DType dtype : {DType::F16, DType::F32})
      for (int64_t width : {64, 128})
        for (const sim::LaunchCounts &launch :
             countsOf(card, dtype, {1, 70, 140, width}, {{"tile", 128}}))
          EXPECT_EQ(launch.bankConflicts, 0U) << launch.kernel << " at " << width;
}

TEST(Attention, RunsAnyMiddle) {
  for (const sim::Card &card : {sim::Card::sm80(), sim::Card::sm90()})
    countsOf(card, DType::F16, {1, 135, 150, 40}, {{"tile", 128}}, "capped");
}

TEST(Attention, SkipsTheTilesAboveTheDiagonal) {
  // Of 4 by 4 tiles, 10 have elements. The backward pass has seven products, and the forward two.
  constexpr uint64_t kProduct = uint64_t{10} * 2 * 64 * 64 * 16;
  std::vector<sim::LaunchCounts> launches =
      countsOf(sim::Card::sm80(), DType::F16, {1, 256, 256, 16}, {{"tile", 64}});
  EXPECT_EQ(launches.front().tensorFlops, 2 * kProduct);
  EXPECT_EQ(launches.back().tensorFlops, 7 * kProduct);
}

TEST(Attention, ReadsACacheOnceForAllItsHeads) {
  constexpr int64_t kKeys = 1100, kWidth = 64;
  std::vector<sim::LaunchCounts> launches =
      countsOf(sim::Card::sm80(), DType::F16, {4, 1, kKeys, kWidth});
  EXPECT_EQ(launches[0].grid.x, 5U);
  EXPECT_EQ(launches[0].bankConflicts, 0U);
  EXPECT_THAT(launches[1].kernel, EndsWith("_shares"));
  uint64_t cacheBytes = 0;
  for (const sim::RangeTraffic &range : launches[0].ranges)
    cacheBytes += range.name == "k" || range.name == "v" ? range.traffic.bytes() : 0;
  EXPECT_EQ(cacheBytes, 2 * kKeys * kWidth * byteWidth(DType::F16));
}

TEST(Attention, KeepsWgmmaOnceItHasAgreedWithItsFallback) {
  sim::Simulator simulator({.card = sim::Card::sm90(4), .seed = 1});
  NF_ASSERT_ASSIGN(module, Module::parse(kSource));
  Call call(Device::cuda(simulator.driver()), DType::F16, {2, 70, 600, 24});
  Module tuned = module.tuned({{"wgmma", 1}, {"splits", 1}});
  auto fallbacksOfCall = [&] {
    simulator.beginCounting();
    call.expectRight(tuned);
    return std::ranges::count_if(simulator.endCounting(), [](const sim::LaunchCounts &launch) {
      return launch.kernel.ends_with("_fallback");
    });
  };
  EXPECT_EQ(fallbacksOfCall(), 2);
  EXPECT_EQ(fallbacksOfCall(), 0);
}

TEST(Attention, SpillsNothing) {
  if (!hasPtxas())
    GTEST_SKIP() << "ptxas was not found";
  NF_ASSERT_ASSIGN(module, Module::parse(kSource));
  for (Target target : {Target::SM80, Target::SM90A}) {
    for (int width : {64, 128}) {
      std::vector<std::string> types(3, "?x8x?x" + std::to_string(width) + "xbf16");
      NF_ASSERT_ASSIGN(requests, module.requests("causal", types,
                                                 {.target = {.target = target}, .backward = true}));
      for (const Request &request : requests) {
        NF_ASSERT_ASSIGN(program, compile(module.source(), request));
        EXPECT_EQ(complaintsOfPtxas(program, /*mayUseLocalMemory=*/false), "") << width;
      }
    }
  }
}

} // namespace
} // namespace nf::test
