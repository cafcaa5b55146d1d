// Weights that are packed once, through the C++ API.
#include "../Runtime/Rms.h"

#include "normfuse/normfuse.h"

#include <thread>

namespace nf::test {
namespace {

constexpr int64_t kRows = 40, kSide = 96;

TensorView matrixOf(Floats &values) {
  return {values.data(), DType::F32, {std::ssize(values) / kSide, kSide}};
}

struct Constants : testing::Test {
  const Module module = must(Module::parse("def f(x: Tensor[M, K], w: Tensor[K, N]):\n"
                                           "    return x @ w\n"));
  const Kernel kernel = must(module.kernel("f"));
  Floats x = Floats(kRows * kSide, 1), w = Floats(kSide * kSide, 2), y = Floats(x.size());
  const Constant frozen{matrixOf(w)};
};

TEST_F(Constants, OnlyTheFirstCallReadsTheTensor) {
  ASSERT_THAT(kernel.call({matrixOf(x), frozen}, {matrixOf(y)}), IsOk());
  std::ranges::fill(w, 3);
  ASSERT_THAT(kernel.call({matrixOf(x), frozen}, {matrixOf(y)}), IsOk());
  EXPECT_THAT(y, testing::Each(2 * kSide));
  ASSERT_THAT(kernel.call({matrixOf(x), matrixOf(w)}, {matrixOf(y)}), IsOk());
  EXPECT_THAT(y, testing::Each(3 * kSide));
}

TEST_F(Constants, ThreadsShareOneCopy) {
  std::vector<Floats> results(4, y);
  std::vector<std::jthread> threads;
  for (Floats &result : results)
    threads.emplace_back(
        [&] { EXPECT_THAT(kernel.call({matrixOf(x), frozen}, {matrixOf(result)}), IsOk()); });
  threads.clear();
  EXPECT_THAT(results, testing::Each(testing::Each(2 * kSide)));
  EXPECT_EQ(frozen.packedBytes() / (w.size() * sizeof(float)), 1U);
}

TEST_F(Constants, APlanForOneRefusesAPlainTensor) {
  std::vector<Argument> arguments{matrixOf(x), frozen}, results{matrixOf(y)};
  const Call call{.arguments = arguments, .outputs = results};
  auto plan = must(must(module.function("f"))->prepare(call, Device::cpu()));
  arguments[1] = matrixOf(w);
  EXPECT_THAT(plan->run(call, {}), isRefused("was a constant when the call was prepared"));
}

} // namespace
} // namespace nf::test
