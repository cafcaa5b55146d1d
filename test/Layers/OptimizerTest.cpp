// The optimizers on a tape, against their formulas in f64. test_optimizers.py has PyTorch's.
#include "../Tape/Bench.h"

#include "normfuse/Layers/Checkpoint.h"
#include "normfuse/Layers/Optimizer.h"

namespace nf::test {
namespace {

class Optimizers : public AnyDevice {
protected:
  /// The loss is mean(x * x), so the gradient is x * 2 / size.
  Optimizer record(const Optimizer::Rule &rule, bool decays = true) {
    Optimizer optimizer = must(Optimizer::create(rule, {{"w", w}, {"x", x, decays}}, device));
    tape.clear();
    tape.parameter(w);
    tape.backward(tape.call(kernel("energy"), tape.parameter(x)));
    optimizer.step(tape);
    return optimizer;
  }

  /// `change` gives an element's, from its value, its gradient, two moments and the step's number.
  using Change = std::function<double(double, double, double &, double &, int)>;
  void expectSteps(const Optimizer::Rule &rule, const Change &change, bool decays = true) {
    constexpr int kSteps = 5;
    Floats expected = contents(x);
    Optimizer optimizer = record(rule, decays);
    optimizer.setGradientScale(60);
    const uint64_t compilations = stats().compilations;
    for (int step = 1; step <= kSteps; ++step) {
      ASSERT_THAT(optimizer.setLearningRate(0.1 / step), IsOk());
      ASSERT_THAT(tape.submit(), IsOk());
    }
    EXPECT_EQ(stats().compilations, compilations);
    for (float &element : expected) {
      double value = element, first = 0, second = 0;
      for (int step = 1; step <= kSteps; ++step)
        value -= 0.1 / step * change(value, value / 2, first, second, step);
      element = static_cast<float>(value);
    }
    EXPECT_THAT(contents(x), isClose(expected, 1, 1e-6F));
    EXPECT_EQ(contents(w), floatsOf(w.host));
  }

  static double adam(double g, double &m, double &v, int t) {
    m = 0.9 * m + 0.1 * g;
    v = 0.999 * v + 0.001 * g * g;
    return m / (1 - std::pow(0.9, t)) / (std::sqrt(v / (1 - std::pow(0.999, t))) + 0.25);
  }
};

INSTANTIATE_TEST_SUITE_P(, Optimizers, testing::Values("cpu", "sim", "card", "cuda"),
                         [](const auto &info) { return info.param; });

TEST_P(Optimizers, EachSubmitIsOneStep) {
  expectSteps(
      SGD{.weightDecay = 9}, [](auto, double g, auto &&...) { return g; }, /*decays=*/false);
  expectSteps(SGD{.momentum = 0.5, .weightDecay = 0.25},
              [](double w, double g, double &m, auto &&...) { return m = m / 2 + g + w / 4; });
  expectSteps(Adam{.eps = 0.25, .weightDecay = 1},
              [](double w, double g, auto &&...rest) { return adam(g + w, rest...); });
  expectSteps(AdamW{.eps = 0.25, .weightDecay = 1},
              [](double w, double g, auto &&...rest) { return adam(g, rest...) + w; });
}

TEST_P(Optimizers, ACheckpointResumesBitForBit) {
  const std::string path = testing::TempDir() + "optimizer-" + GetParam() + ".safetensors";
  auto all = [&](const Optimizer &optimizer) {
    std::vector<io::NamedView> tensors = optimizer.state();
    tensors.push_back({"x", x});
    return tensors;
  };
  auto twoSteps = [&] {
    for (int step = 0; step < 2; ++step)
      EXPECT_THAT(tape.submit(), IsOk());
    return contents(x);
  };
  x.setShape({{6, 40}}, {{1, 6}});
  Optimizer first = record(AdamW{0.1});
  twoSteps();
  ASSERT_THAT(saveCheckpoint(path, all(first), device), IsOk());
  const Floats expected = twoSteps();
  const io::Safetensors file = must(io::Safetensors::open(path));
  std::remove(path.c_str());
  EXPECT_EQ(floatsOf(must(file.tensor("adam.steps.x")).view), Floats{2});
  EXPECT_EQ(floatsOf(must(file.tensor("adam.steps.w")).view), Floats{0});

  EXPECT_THAT(loadCheckpoint(file, {{"x", x}, {"adam.first.x", w}}, device),
              FailsWith(StatusCode::InvalidFile, "adam.first.x is 6x40xf32, but must be 40xf32"));
  EXPECT_EQ(contents(x), expected);
  Optimizer second = record(AdamW{0.1});
  ASSERT_THAT(loadCheckpoint(file, all(second), device), IsOk());
  EXPECT_EQ(twoSteps(), expected);

  ASSERT_THAT(second.reset(), IsOk());
  for (const io::NamedView &part : second.state())
    EXPECT_THAT(contents(part.view), testing::Each(0)) << part.name;
}

using OptimizerMistakes = Bench;

TEST_F(OptimizerMistakes, AreNamed) {
  Twin w = noise({4, 4});
  EXPECT_THAT(Optimizer::create(Adam{.beta2 = 1}, {}, device), isRefused("beta2 must be"));
  EXPECT_THAT(Optimizer::create(SGD{NAN}, {}, device), isRefused("lr must be"));
  EXPECT_THAT(Optimizer::create(SGD(), {}, device, {-1}), isRefused("maxStep"));
  EXPECT_THAT(Optimizer::create(SGD(), {{"a", w}, {"b", w}}, device), isRefused("a and b must"));
  Optimizer optimizer = must(Optimizer::create(SGD(), {{"w", w}}, device));
  optimizer.step(tape);
  EXPECT_THAT(tape.status(), isRefused("the optimizer's w is not a parameter"));
  tape.clear();
  tape.call(kernel("energy"), tape.parameter(w));
  optimizer.step(tape);
  EXPECT_THAT(tape.status(), isRefused("has a gradient yet"));
}

} // namespace
} // namespace nf::test
