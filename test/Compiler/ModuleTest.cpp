// The C++ API, from a string to a result.
#include "../Runtime/Rms.h"

#include "normfuse/Simulator/Simulator.h"
#include "normfuse/normfuse.h"

#include <thread>

namespace nf::test {
namespace {

Module norms() {
  return must(Module::parse(R"(
def rms(x: Tensor[N, D], w: Tensor[D], eps: float = 1e-6):
    return rms_norm(x, w, eps)

def halves(x: Tensor[N, D], parts: int = 2):
    y = sum(reshape(x, (N, parts, -1)), -1)
    return y, x * 2
)"));
}

/// The programs that `work` compiles.
uint64_t compilationsOf(auto work) {
  uint64_t before = stats().compilations;
  work();
  return stats().compilations - before;
}

TEST(Module, ASourceErrorHasItsPlace) {
  EXPECT_THAT(Module::parse("def f(x: Tensor[N]):\n    return y\n", "a.fuse", 10),
              FailsWith(StatusCode::InvalidSource, "a.fuse:11:12"));
  EXPECT_THAT(Module::load("/no/such.fuse"), FailsWith(StatusCode::InvalidFile, "/no/such.fuse"));
  EXPECT_THAT(norms().kernel("rmss").status().message(), testing::HasSubstr("'rms'"));
}

TEST(Module, AnInterruptedCompilationFailsAndCanStartAgain) {
  const Kernel kernel = must(norms().kernel("rms"));
  std::vector<float> x(6, 1), y(6);
  auto call = [&] {
    return kernel.call(
        {TensorView(x.data(), DType::F32, {2, 3}), TensorView(x.data(), DType::F32, {3})},
        {TensorView(y.data(), DType::F32, {2, 3})});
  };
  std::atomic<bool> stops = true;
  const Interruption interruption(stops);
  EXPECT_THAT(call(), FailsWith(StatusCode::Unavailable, "interrupted"));
  stops = false;
  EXPECT_THAT(call(), IsOk());
  EXPECT_NEAR(y.back(), 1, 1e-5);
}

TEST(Module, AKernelRunsOnTheCPUAndInTheSimulator) {
  Module module = norms();
  for (const Device &device : {Device::cpu(), Device::sim()})
    Rms(7, 0, 100).expectOf(must(module.kernel("rms", device)));
}

TEST(Module, TheOldestDriverOfEachTargetLoadsItsPTX) {
  Module module = norms();
  for (int version : {12000, 12010})
    Rms(2).expectOf(must(module.kernel("rms", Device::sim({{.driverVersion = version}}))));
}

TEST(Module, CompileDoesTheWorkBeforeTheFirstCallAndHoldsCallsToItsTypes) {
  Kernel kernel = must(norms().compile("rms", {"?x64xf32", "64xf32"}));
  Rms rms(1024), narrow(2, 0, 32);
  Tensor x = must(Tensor::upload(Device::cpu(), rms.matrix(rms.x)));
  Tensor w = must(Tensor::upload(Device::cpu(), rms.vector(rms.w)));
  EXPECT_EQ(compilationsOf([&] { EXPECT_THAT(kernel.run({x, w}), IsOk()); }), 0U);
  EXPECT_THAT(kernel.run({narrow.matrix(narrow.x), w}),
              isRefused("x is 2x32xf32, but the kernel was compiled for ?x64xf32"));
}

TEST(Module, TypesInTextAreChecked) {
  Module module = norms();
  EXPECT_THAT(module.compile("rms", {"?x64xf32"}), isRefused("'w' is missing"));
  EXPECT_THAT(module.compile("rms", {"?x64xf32", "64xi8"}), isRefused("'w' cannot be '64xi8'"));
  EXPECT_THAT(module.compile("rms", {"?x64xf32", "63xf32"}), isRefused("size 63"));
  EXPECT_THAT(module.compile("rms", {"?x-4xf32", "4xf32"}), isRefused("not '-4'"));
  EXPECT_THAT(module.compile("rms", {"4x4xf32:0,0", "4xf32"}), isRefused("a layout is"));
  EXPECT_THAT(module.compile("rms", {"4x4xf32", "x=4x4xf32"}), isRefused("given twice"));
  EXPECT_THAT(module.compile("halves", {"4x4xf32", "parts=0.5"}), isRefused("whole number"));
}

TEST(Module, ResultsHaveTheirNamesAndTheSourcesDemandsAreChecked) {
  Kernel halves = must(norms().kernel("halves"));
  const float values[] = {1, 2, 3, 4};
  TensorView x(values, DType::F32, {1, 4});
  std::vector<NamedTensor> results = must(halves.run({x}));
  ASSERT_EQ(results.size(), 2U);
  EXPECT_EQ(results[0].name, "y");
  EXPECT_THAT(std::span(static_cast<float *>(results[0].tensor.data), 2),
              testing::ElementsAre(3, 7));
  EXPECT_THAT(halves.run({x, 3}).status().message(), testing::HasSubstr("<string>:6:"));
}

TEST(Module, WidthsThatKeepChangingShareCode) {
  Kernel kernel = must(norms().kernel("rms"));
  auto runWidths = [&] {
    for (int64_t width = 100; width < 160; ++width) {
      Rms rms(3, 0, width);
      Floats y(rms.x.size());
      ASSERT_THAT(kernel.call({rms.matrix(rms.x), rms.vector(rms.w)}, {rms.matrix(y)}), IsOk());
      ASSERT_THAT(y, isNear(rms.y)) << width;
    }
  };
  EXPECT_LE(compilationsOf(runWidths), 10U);
  EXPECT_EQ(compilationsOf(runWidths), 0U);
}

TEST(Module, OneGradientCanBeAddedToABuffer) {
  Rms rms(9);
  Floats y(rms.x.size()), total(rms.width, 10);
  Pullback pullback =
      must(must(norms().kernel("rms"))
               .forward({rms.matrix(rms.x), rms.vector(rms.w)}, {rms.matrix(y)}, {"w"}));
  ASSERT_THAT(pullback.backward({rms.matrix(rms.dy)}, {into("w", rms.vector(total))}), IsOk());
  for (float &value : total)
    value -= 10;
  EXPECT_THAT(total, isNear(rms.dw));
  EXPECT_THAT(pullback.backward({rms.matrix(rms.dy)}, {{"x", rms.matrix(y)}}),
              isRefused("the gradient of x was not asked for"));
}

TEST(Module, ThreadsThatCallAtOnceCompileEachProgramOnce) {
  Rms rms(4);
  auto runOn = [&](int count) {
    Kernel kernel = must(norms().kernel("rms"));
    Tensor x = must(Tensor::upload(Device::cpu(), rms.matrix(rms.x)));
    Tensor w = must(Tensor::upload(Device::cpu(), rms.vector(rms.w)));
    std::vector<std::jthread> threads;
    while (std::ssize(threads) < count)
      threads.emplace_back([&] { EXPECT_THAT(kernel.run({x, w}), IsOk()); });
  };
  EXPECT_EQ(compilationsOf([&] { runOn(6); }), 1U);
}

TEST(Module, ABundleHoldsSeveralSignaturesAndTargets) {
  Bundle bundle;
  for (Target target : {Target::CPU, Target::SM80})
    for (std::string width : {"24", "130"})
      ASSERT_THAT(norms().addToBundle(bundle, "rms", {"?x" + width + "xf32", width + "xf32"},
                                      {.target = {target}, .backward = true}),
                  IsOk());
  Bundle loaded = must(Bundle::deserialize(bundle.serialize()));
  auto runAll = [&] {
    for (const Device &device : {Device::cpu(), Device::sim()})
      for (int64_t width : {24, 130})
        Rms(11, 0, width).expectOf(must(loaded.kernel("rms", device)));
  };
  EXPECT_EQ(compilationsOf(runAll), 0U);
}

TEST(Module, ExamplesGiveABundleOneProgramForEachClassOfSizes) {
  auto bundleFor = [](std::vector<SymbolValues> examples) {
    Bundle bundle;
    BuildOptions options{
        .target = {Target::SM80}, .backward = true, .examples = std::move(examples)};
    Status status = norms().addToBundle(bundle, "rms", {"?x?xf32", "?xf32"}, options);
    return status ? Result<Bundle>(bundle) : status;
  };
  auto count = [](const Bundle &bundle) { return bundle.entries[0].variants.size(); };
  Bundle one = must(bundleFor({{{"D", 1000}}})),
         two = must(bundleFor({{{"D", 1000}}, {{"D", 24}}}));
  EXPECT_EQ(count(must(bundleFor({{{"D", 1000}}, {{"D", 992}}}))), count(one));
  EXPECT_GT(count(two), count(one));
  for (int64_t width : {24, 77, 992})
    Rms(3, 0, width).expectOf(must(two.kernel("rms", Device::sim())));
  EXPECT_THAT(bundleFor({{{"W", 8}}}), isRefused("W = 8, which is not a size"));
}

TEST(Module, ABundleServesTensorsAtOddAddresses) {
  Rms rms(5);
  Floats shifted(rms.x.size() + 1), y(shifted.size());
  std::ranges::copy(rms.x, shifted.begin() + 1);
  std::span x = std::span(shifted).subspan(1), result = std::span(y).subspan(1);
  for (Target target : {Target::CPU, Target::SM90A}) {
    Bundle bundle;
    ASSERT_THAT(norms().addToBundle(bundle, "rms", {"?x64xf32", "64xf32"}, {{target}}), IsOk());
    Kernel kernel =
        must(bundle.kernel("rms", target == Target::CPU ? Device::cpu() : Device::sim()));
    std::ranges::fill(y, NAN);
    ASSERT_THAT(kernel.call({rms.matrix(x), rms.vector(rms.w)}, {rms.matrix(result)}), IsOk());
    EXPECT_THAT(result, isNear(rms.y));
  }
}

TEST(Module, ABundleNamesTheGradientsThatItLacks) {
  Rms data(3);
  Floats y(data.x.size());
  auto record = [&](const BuildOptions &options) {
    Bundle bundle;
    EXPECT_THAT(norms().addToBundle(bundle, "rms", {"?x64xf32", "64xf32"}, options), IsOk());
    return must(bundle.kernel("rms", Device::cpu()))
        .forward({data.matrix(data.x), data.vector(data.w)}, {data.matrix(y)})
        .status();
  };
  EXPECT_THAT(record({}), isRefused("without the gradient of 'x'; see --backward"));
  Status partial = record({.backward = true, .gradients = {"x"}});
  EXPECT_THAT(partial, isRefused("without the gradient of 'w'"));
  EXPECT_THAT(partial, testing::Not(isRefused("without the gradient of 'x'")));
}

TEST(Module, ABundleRunsALoopOfAnyLengthInBothDirections) {
  const Module module = must(Module::parse(R"(
def detrend(x: Tensor[T, D], w: Tensor[D], level: State[D]):
    ys = []
    for sample in x:
        level += (sample - level) / 4
        ys += [(sample - level) * w]
    return stack(ys)
)"));
  for (Target target : {Target::CPU, Target::SM90A}) {
    Bundle written;
    ASSERT_THAT(module.addToBundle(written, "detrend", {"?x64xf32", "64xf32", "64xf32"},
                                   {.target = {target}, .backward = true}),
                IsOk());
    Kernel kernel =
        must(must(Bundle::deserialize(written.serialize()))
                 .kernel("detrend", target == Target::CPU ? Device::cpu() : Device::sim()));
    for (int64_t steps : {1, 37}) {
      Rms data(steps);
      const size_t width = data.w.size();
      Floats y(data.x.size()), dx = y, exactY = y, exactDx = y;
      Floats level(width), dw(width), exactLevel(width), exactDw(width);
      for (size_t i = 0; i < y.size(); ++i) {
        const size_t unit = i % width;
        exactLevel[unit] += (data.x[i] - exactLevel[unit]) / 4;
        exactY[i] = (data.x[i] - exactLevel[unit]) * data.w[unit];
        exactDx[i] = data.dy[i] * data.w[unit];
        exactDw[unit] += data.dy[i] * (data.x[i] - exactLevel[unit]);
      }
      Pullback pullback = must(kernel.forward(
          {data.matrix(data.x), data.vector(data.w), data.vector(level)}, {data.matrix(y)}));
      ASSERT_THAT(pullback.backward({data.matrix(data.dy)},
                                    {{"x", data.matrix(dx)}, {"w", data.vector(dw)}}),
                  IsOk());
      EXPECT_THAT(y, isNear(exactY));
      EXPECT_THAT(level, isNear(exactLevel));
      EXPECT_THAT(dx, isNear(exactDx));
      EXPECT_THAT(dw, isNear(exactDw));
    }
  }
}

TEST(Module, ExplainNeedsNoDriverAndLeavesOpenSizesSymbolic) {
  Explanation open = must(norms().explain("rms", {"?x64xf32", "64xf32"}, {{Target::SM90A}}));
  EXPECT_EQ(open.tapeBytes, Size::symbol("N") * 4);
  Rms rms(5);
  Kernel kernel = must(norms().kernel("rms", Device::cuda(99)));
  Explanation known = must(kernel.explain({rms.matrix(rms.x), rms.vector(rms.w)}));
  EXPECT_EQ(known.tapeBytes, Size(20));
  EXPECT_THAT(known.forwardPTX, testing::HasSubstr(".target sm_90a"));
  EXPECT_THAT(kernel.run({rms.matrix(rms.x), rms.vector(rms.w)}),
              FailsWith(StatusCode::Unavailable, "cuda:99 is not available"));
}

} // namespace
} // namespace nf::test
