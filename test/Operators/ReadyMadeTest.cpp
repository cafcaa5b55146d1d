// A tape's ready-made calls in a host with no compiler, against formulas in f64.
#include "../Runtime/Rms.h"

#include "normfuse/Runtime/Tape.h"

#include <dlfcn.h>

namespace nf::test {
namespace {

using Doubles = std::vector<double>;

constexpr int64_t kBatch = 2, kChannels = 4, kWidth = 6, kGroups = 2;

/// Normalises each run of `length`; the mean stays unless `isCentred`.
Doubles normalised(Doubles x, size_t length, bool isCentred, double eps) {
  for (size_t start = 0; start < x.size(); start += length) {
    double mean = 0, squares = 0;
    for (double value : std::span(x).subspan(start, length))
      mean += isCentred ? value / static_cast<double>(length) : 0;
    for (double value : std::span(x).subspan(start, length))
      squares += (value - mean) * (value - mean) / static_cast<double>(length);
    for (double &value : std::span(x).subspan(start, length))
      value = (value - mean) / std::sqrt(squares + eps);
  }
  return x;
}

/// The tensors are x, g, w, b and c.
Doubles model(const std::vector<Doubles> &tensors) {
  const Doubles &g = tensors[1], &w = tensors[2], &b = tensors[3], &c = tensors[4];
  Doubles unit = normalised(tensors[0], kWidth, false, 1e-6), y(unit.size());
  for (size_t i = 0; i < y.size(); ++i) {
    for (size_t k = 0; k < kWidth; ++k)
      y[i] += unit[i - i % kWidth + k] * g[k] * w[k * kWidth + i % kWidth];
    y[i] = std::max(y[i] + b[i % kWidth], 0.0);
  }
  y = normalised(y, kWidth, true, 1e-5);
  for (size_t i = 0; i < y.size(); ++i)
    y[i] = y[i] * g[i % kWidth] + b[i % kWidth];
  y = normalised(y, kChannels / kGroups * kWidth, true, 1e-5);
  for (size_t i = 0; i < y.size(); ++i) {
    const double scaled = (y[i] + 1) * c[i / kWidth % kChannels];
    y[i] = scaled / (1 + std::exp(-scaled));
  }
  return y;
}

class ReadyMade : public testing::TestWithParam<std::string> {
protected:
  TensorView noise(std::initializer_list<int64_t> sizes) {
    TensorView view(static_cast<float *>(nullptr), DType::F32, sizes);
    Floats &values = memory.emplace_back(view.elementCount());
    for (float &value : values)
      value = std::uniform_real_distribution<float>(-1, 1)(random);
    view.data = values.data();
    return view;
  }
  Floats read(const Variable &variable) const {
    const Tensor host = must(tape.read(variable));
    const auto *data = static_cast<const float *>(host.data);
    return {data, data + host.elementCount()};
  }

  Tape tape{must(Device::parse(GetParam()))};
  std::vector<Floats> memory;
  std::mt19937 random;
};

INSTANTIATE_TEST_SUITE_P(, ReadyMade, testing::Values("cpu", "sim"));

TEST_P(ReadyMade, GivesResultsAndGradientsWithNoLLVM) {
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "LLVMContextCreate"), nullptr);
  const Variable x = tape.parameter(noise({kBatch, kChannels, kWidth})),
                 g = tape.parameter(noise({kWidth})), w = tape.parameter(noise({kWidth, kWidth})),
                 b = tape.parameter(noise({kWidth})), c = tape.parameter(noise({kChannels}));
  const Variable h = tape.layerNorm(tape.matMulBiasRelu(tape.rmsNorm(x, g), w, b), g, b);
  const Variable y = tape.groupNormSilu(h, kGroups, c, c);
  tape.backward({{y, noise({kBatch, kChannels, kWidth})}});
  ASSERT_THAT(tape.submit(), IsOk());

  std::vector<Doubles> exact;
  for (const Floats &values : memory)
    exact.emplace_back(values.begin(), values.end());
  const Doubles expected = model(exact);
  EXPECT_THAT(read(y), isNear({expected.begin(), expected.end()}));
  for (size_t index = 0; const Variable &parameter : {x, g, w, b, c}) {
    Floats slopes;
    for (double &element : exact[index++]) {
      element += 1e-8;
      double slope = 0;
      for (size_t i = 0; double moved : model(exact))
        slope += (moved - expected[i]) / 1e-8 * exact.back()[i], ++i;
      element -= 1e-8;
      slopes.push_back(static_cast<float>(slope));
    }
    EXPECT_THAT(read(tape.gradient(parameter)), isNear(slopes)) << index;
  }
}

TEST_P(ReadyMade, AProductsInputThatNeedsNoGradientCostsNone) {
  const TensorView x = noise({8, 16}), w = noise({16, 32}), b = noise({32}), dy = noise({8, 32});
  tape.backward({{tape.matMulBiasRelu(x, tape.parameter(w), b), dy}});
  EXPECT_LT(must(tape.explain()).entries.back().flops, 2 * (2 * 8 * 16 * 32));
}

TEST_P(ReadyMade, ChannelsMayBeLast) {
  const TensorView first = noise({kBatch, kChannels, kWidth}), c = noise({kChannels});
  TensorView last = noise({kBatch, kChannels, kWidth});
  last.strides = {kChannels * kWidth, 1, kChannels};
  auto turned = [](const Floats &values) {
    Floats result(values.size());
    for (size_t i = 0; i < values.size(); ++i)
      result[i - i % (kChannels * kWidth) + i % kWidth * kChannels + i / kWidth % kChannels] =
          values[i];
    return result;
  };
  std::ranges::copy(turned(memory[0]), memory[2].begin());
  const Variable a = tape.groupNormSilu(first, kGroups, c, c);
  const Variable b = tape.groupNormSilu(last, kGroups, c, c);
  ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_THAT(read(b), isNear(turned(read(a))));
  tape.groupNormSilu(first, 3, c, c);
  EXPECT_THAT(tape.status(), isRefused("a positive divisor of C"));
}

} // namespace
} // namespace nf::test
