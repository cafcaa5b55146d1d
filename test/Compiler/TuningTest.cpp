// Tuning from end to end, and who uses its result. A card is the simulator with a made-up clock.
#include "../Runtime/Rms.h"
#include "TemporaryFolder.h"

#include "normfuse/Compiler/Cache.h"
#include "normfuse/Compiler/Tuning.h"
#include "normfuse/Simulator/Simulator.h"
#include "normfuse/normfuse.h"

namespace nf::test {
namespace {

using Outcome = TuningStep::Outcome;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

const std::string kSource = R"(
def rms(x: Tensor[N, D], w: Tensor[D], eps: float = 1e-6):
    return rms_norm(x, w, eps)

def count(x: Tensor[N, D], total: State[D]):
    total[...] = total + sum(x, 0)
    return x * 2

def centre(x: Tensor[N, D]):
    return x - mean(x, 0)

def dense(x: Tensor[M, K], w: Tensor[K, N]):
    return relu(x @ w)
)";

std::vector<std::string> tunedRemarksOf(const Kernel &kernel, List<Argument> arguments) {
  std::vector<std::string> remarks = must(kernel.explain(arguments)).remarks;
  std::erase_if(remarks, [](const std::string &remark) { return !remark.starts_with("tuned"); });
  return remarks;
}

struct Tunings : testing::Test {
  Tunings() { setCacheOptions({{folder.path}}); }
  ~Tunings() override { setCacheOptions(std::nullopt); }

  static Module fresh(const std::string &name = "a.fuse") {
    return must(Module::parse(kSource, name));
  }
  static std::vector<std::string> remarksOf(const Kernel &kernel, const Rms &rms) {
    return tunedRemarksOf(kernel, {rms.matrix(rms.x), rms.vector(rms.w)});
  }
  std::vector<TunedPass> adopt(const Module &module, const Rms &rms) const {
    return must(module.tune("rms", {rms.matrix(rms.x), rms.vector(rms.w)}, cpu,
                            {.adopted = {{"band", 3}}}));
  }

  TemporaryFolder folder;
  const Device cpu = Device::cpu();
  const std::vector<std::string> tuned = {"tuned: band=3 (forward)", "tuned: band=3 (backward)"};
};

TEST_F(Tunings, ServeTheirClassOfSizesInAnyModuleOfTheText) {
  EXPECT_EQ(adopt(fresh(), Rms(12)).front().sizes, "D=64, N=9..16");
  const Kernel kernel = must(fresh("elsewhere.fuse").kernel("rms"));
  EXPECT_THAT(remarksOf(kernel, Rms(8)), IsEmpty());
  EXPECT_EQ(remarksOf(kernel, Rms(9)), tuned);
  EXPECT_EQ(remarksOf(kernel, Rms(16)), tuned);
  EXPECT_THAT(remarksOf(kernel, Rms(17)), IsEmpty());
  EXPECT_THAT(remarksOf(kernel, Rms(12, 0, 63)), IsEmpty());
  Rms(13).expectOf(kernel);

  EXPECT_THAT(remarksOf(must(fresh().kernel("rms", Device::sim())), Rms(12)), IsEmpty());
  EXPECT_THAT(remarksOf(must(fresh().tuned({{"unroll", 1}}).kernel("rms")), Rms(12)), IsEmpty());
}

TEST_F(Tunings, ReachAKernelThatHasRunUntilTheyAreForgotten) {
  const Module module = fresh();
  const Rms rms(12);
  const std::vector<Argument> arguments = {rms.matrix(rms.x), rms.vector(rms.w), 1e-6};
  auto code = [&] {
    return must(must(module.function("rms"))->prepare({arguments}, cpu))->variant().program.code;
  };
  const std::string before = code();
  adopt(module, rms);
  EXPECT_NE(code(), before);
  EXPECT_EQ(must(module.forgetTuning("rms")), 3U);
  EXPECT_EQ(code(), before);
}

TEST_F(Tunings, GoIntoBundlesBesideTheDefaults) {
  adopt(fresh(), Rms(12));
  Bundle made;
  ASSERT_THAT(fresh().addToBundle(made, "rms", {"?x64xf32", "64xf32"}, {.backward = true}), IsOk());
  const Kernel kernel = must(must(Bundle::deserialize(made.serialize(), "made")).kernel("rms"));
  EXPECT_EQ(remarksOf(kernel, Rms(10)), tuned);
  EXPECT_THAT(remarksOf(kernel, Rms(17)), IsEmpty());
  Rms(10).expectOf(kernel);
  Rms(17).expectOf(kernel);
}

TEST_F(Tunings, OutliveSwitchingOffTheCacheOfPrograms) {
  adopt(fresh(), Rms(12));
  setCacheOptions({{.folder = folder.path, .holdsPrograms = false}});
  const uint64_t writes = cacheStats().writes;
  EXPECT_EQ(remarksOf(must(fresh().kernel("rms")), Rms(12)), tuned);
  EXPECT_EQ(cacheStats().writes, writes);
}

TEST_F(Tunings, LeaveAStateAsItWas) {
  const Rms rms(12);
  Floats total(64, 1);
  const auto passes = must(fresh().tune("count", {rms.matrix(rms.x), rms.vector(total)}, cpu,
                                        {.backward = false, .adopted = {{"stream", 1}}}));
  EXPECT_EQ(passes.front().timed, 1);
  EXPECT_EQ(total, Floats(64, 1));
}

/// Blocks of 32 threads are twice as fast as any others. Each step takes a second of the budget.
struct TuningsOnACard : Tunings {
  TuningsOnACard() {
    driver.launchKernelEx = [this](const cuda::LaunchConfig *config, auto... rest) {
      return launch(config->block.x,
                    [&] { return simulator.driver().launchKernelEx(config, rest...); });
    };
    driver.launchKernel = [this](auto kernel, auto x, auto y, auto z, auto threads, auto... rest) {
      return launch(threads, [&] {
        return simulator.driver().launchKernel(kernel, x, y, z, threads, rest...);
      });
    };
    driver.graphInstantiate = [this](cuda::GraphExecHandle *made, auto... rest) {
      const cuda::Code code = simulator.driver().graphInstantiate(made, rest...);
      threadsOfGraph[*made] = threads;
      return code;
    };
    driver.graphLaunch = [this](cuda::GraphExecHandle graph, auto stream) {
      threads = threadsOfGraph.at(graph);
      return simulator.driver().graphLaunch(graph, stream);
    };
    driver.eventElapsedTime = [this](float *milliseconds, auto, auto) {
      *milliseconds = threads == 32 ? 2 : 4;
      return cuda::Code::Success;
    };
    options.clock = [this] { return static_cast<double>(steps.size()); };
    options.progress = [this](const TuningStep &step, double) {
      steps.push_back(step);
      return true;
    };
  }

  cuda::Code launch(unsigned blockThreads, const std::function<cuda::Code()> &run) {
    threads = blockThreads;
    if (threads == 32 && fault)
      simulator.inject({*fault});
    return run();
  }

  Result<std::vector<TunedPass>> tune() { return fresh().tune("rms", {x, w}, card, options); }

  sim::Simulator simulator{{sim::Card::sm90(4)}};
  cuda::Driver driver = simulator.driver();
  const Device card = Device::cuda(driver);
  const Rms rms{8};
  const Tensor x = must(Tensor::upload(card, rms.matrix(rms.x)));
  const Tensor w = must(Tensor::upload(card, rms.vector(rms.w)));
  unsigned threads = 0;
  std::map<cuda::GraphExecHandle, unsigned> threadsOfGraph;
  std::optional<sim::Injection::Kind> fault; ///< Of the fast kernels.
  std::vector<TuningStep> steps;
  TuningOptions options{.seconds = 24, .backward = false};
};

TEST_F(TuningsOnACard, FindTheFastestByTheCardsClock) {
  const TunedPass pass = must(tune()).front();
  EXPECT_EQ(scheduleText(pass.schedule), "block_threads=32");
  EXPECT_DOUBLE_EQ(pass.defaultSeconds / pass.seconds, 2);
  EXPECT_TRUE(pass.ranOutOfTime);
  EXPECT_THAT(steps, Contains(Field(&TuningStep::outcome, Outcome::SameCode)));

  threads = 0;
  const auto results = must(must(fresh().kernel("rms", card)).run({x, w}));
  EXPECT_EQ(threads, 32U);
  const Tensor y = must(Tensor::download(card, results.front().tensor));
  EXPECT_THAT(std::span(static_cast<float *>(y.data), rms.y.size()), isNear(rms.y));

  // The shared simulator is a card of another size.
  const Kernel other = must(fresh().kernel("rms", Device::sim()));
  const std::vector<Argument> arguments = {rms.matrix(rms.x), rms.vector(rms.w), 1e-6};
  EXPECT_THAT(
      must(other.function().prepare({arguments}, other.device()))->variant().program.remarks,
      IsEmpty());
}

TEST_F(TuningsOnACard, PassOverAFastKernelThatIsWrong) {
  fault = sim::Injection::Kind::Corrupt;
  EXPECT_THAT(must(tune()).front().schedule, IsEmpty());
  EXPECT_THAT(steps, Contains(Field(&TuningStep::reason, "result out differs from the default's")));
}

TEST_F(TuningsOnACard, CheckAndKeepBothDirections) {
  options = {.adopted = {{"block_threads", 64}}};
  ASSERT_THAT(tune(), IsOk());
  EXPECT_THAT(
      tunedRemarksOf(must(fresh().kernel("rms", card)), {x, w}),
      ElementsAre("tuned: block_threads=64 (forward)", "tuned: block_threads=64 (backward)"));

  Bundle bundle;
  ASSERT_THAT(fresh().addToBundle(bundle, "rms", {"?x64xf32", "64xf32"}, {{Target::SM90A}, true}),
              IsOk());
  EXPECT_EQ(tunedRemarksOf(must(bundle.kernel("rms", card)), {x, w}).size(), 2U);
  EXPECT_THAT(remarksOf(must(bundle.kernel("rms", Device::sim())), rms), IsEmpty());
}

TEST_F(TuningsOnACard, LetAProductSumInAnotherOrder) {
  const Rms weight(64);
  const Tensor matrix = must(Tensor::upload(card, weight.matrix(weight.x)));
  options = {.backward = false, .adopted = {{"tile", 128}}};
  EXPECT_EQ(must(fresh().tune("dense", {x, matrix}, card, options)).front().schedule,
            options.adopted);
}

TEST_F(TuningsOnACard, NeverReorderSumsDownColumns) {
  options = {.adopted = {{"block_threads", 64}}};
  const Rms many(2048);
  const Tensor tall = must(Tensor::upload(card, many.matrix(many.x)));
  EXPECT_THAT(fresh().tune("centre", {tall}, card, options), isRefused("depend on its batch"));
}

TEST_F(TuningsOnACard, TellARefusedLaunchFromALostCard) {
  options = {.adopted = {{"block_threads", 32}}};
  fault = sim::Injection::Kind::Refuse;
  EXPECT_THAT(tune(), isRefused("cannot adopt block_threads=32: cannot run"));
  fault = sim::Injection::Kind::LoseContext;
  EXPECT_THAT(tune(), FailsWith(StatusCode::DeviceError, "with block_threads=32: "));
}

TEST_F(TuningsOnACard, NeedAClock) {
  driver.eventElapsedTime = simulator.driver().eventElapsedTime;
  EXPECT_THAT(tune(), FailsWith(StatusCode::Unavailable, "has no clock"));
}

} // namespace
} // namespace nf::test
