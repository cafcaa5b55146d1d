// A tape that is recorded once and submitted many times.
#include "../Runtime/Allocations.h"
#include "../Runtime/RowAdder.h"
#include "../Runtime/Streams.h"
#include "Bench.h"

namespace nf::test {
namespace {

using cuda::Code;
using testing::ElementsAre;

class Replay : public AnyDevice {
protected:
  Variable recordDropped() {
    Variable a = tape.call(kernel("scale"), x, tape.parameter(w));
    Variable loss = tape.call(kernel("energy"), tape.call(kernel("drop"), a, p, seed));
    tape.backward(loss);
    return loss;
  }
  void expectDropped(const Variable &loss) {
    const Argument seedNow = seed.get().passedTo({.kind = Parameter::Kind::Seed});
    Exact expected = exact("whole_dropped", {x.host, w.host, p.get(), seedNow});
    EXPECT_NEAR(must(tape.item(loss)), expected.results[0][0], 1e-5);
    EXPECT_THAT(read(tape.gradient(w)), isClose(expected.gradients[1]));
  }

  Scalar p{0.25}, seed{0};
};

INSTANTIATE_TEST_SUITE_P(, Replay, testing::Values("cpu", "sim", "card", "cuda"),
                         [](const auto &info) { return info.param; });

TEST_P(Replay, TakesNewScalarsAndNewData) {
  Variable loss = recordDropped();
  const uint64_t compilations = stats().compilations;
  for (int step = 0; step < 6; ++step) {
    seed.set(step / 2);
    p.set(step < 3 ? 0.25 : 0.5);
    x.host = noise({6, 40}).host;
    ASSERT_THAT(tape.write(x, x.host), IsOk());
    // A graph must not miss a change that only a profile saw.
    ASSERT_THAT(step == 4 ? tape.profile().status() : tape.submit(), IsOk());
    expectDropped(loss);
  }
  EXPECT_EQ(stats().compilations, compilations);
}

TEST_P(Replay, RecordingRunsNothingAndEachSubmitRunsEverything) {
  Twin count = filled({3}, [] { return 0; }), before = noise({3});
  tape.copy(count, before);
  Variable total = tape.call(kernel("bump"), count);
  EXPECT_TRUE(total.shape().empty());
  EXPECT_THAT(contents(count), ElementsAre(0, 0, 0));
  for (int step = 0; step < 3; ++step)
    ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_EQ(must(tape.item(total)), 9);
  EXPECT_THAT(contents(before), ElementsAre(2, 2, 2));
  tape.zero(count);
  for (int step = 0; step < 2; ++step)
    ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_EQ(must(tape.item(total)), 3);
}

class HostReplay : public Replay {};
INSTANTIATE_TEST_SUITE_P(, HostReplay, testing::Values("cpu"));

TEST_P(HostReplay, AllocatesNothing) {
  x = noise({4096, 40});
  Variable loss = recordDropped();
  ASSERT_THAT(tape.submit(), IsOk());
  const size_t before = allocations;
  bool isFine = true;
  for (int step = 1; step < 4; ++step) {
    seed.set(step);
    isFine = isFine && tape.write(x, x.host) && tape.submit() && tape.item(loss);
  }
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(isFine);
}

class GraphReplay : public Replay {
protected:
  /// Counts the calls of a driver's function, and leaves the simulator's allocations out.
  template <typename Function>
  void watch(const std::string &name, Function &function) {
    function = [&count = calls[name], inner = function](auto... arguments) {
      const size_t before = allocations;
      Code code = inner(arguments...);
      allocations = before;
      ++count;
      return code;
    };
  }
  void SetUp() override {
    Replay::SetUp();
#define NF_WATCH(member, symbol, parameters) watch(#member, driver.member);
    NF_CUDA_DRIVER_CALLS(NF_WATCH)
#undef NF_WATCH
  }
  void forgetCalls() {
    for (auto &[name, count] : calls)
      count = 0;
  }

  // The driver's functions refer to it until the tape is gone.
  static inline std::map<std::string, int> calls;
};
INSTANTIATE_TEST_SUITE_P(, GraphReplay, testing::Values("card"));

TEST_P(GraphReplay, IsOneLaunchAndAnUpdateOfEachKernelWithANewScalar) {
  Variable loss = recordDropped();
  Stream stream = cuda::makeStream(driver);
  for (int step = 0; step < 2; ++step)
    ASSERT_THAT(tape.submit(stream), IsOk());
  forgetCalls();
  const size_t before = allocations;
  const bool isSame = tape.submit(stream).ok();
  seed.set(7);
  const bool isChanged = tape.submit(stream).ok();
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(isSame && isChanged);
  EXPECT_EQ(calls["graphLaunch"], 2);
  EXPECT_EQ(calls["graphExecKernelNodeSetParams"], 2);
  for (const char *name : {"launchKernelEx", "memAlloc", "graphInstantiate", "streamSynchronize"})
    EXPECT_EQ(calls[name], 0) << name;
  expectDropped(loss);
}

TEST_P(GraphReplay, IsCapturedAgainIfTheDriverRefusesAnUpdate) {
  driver.graphExecKernelNodeSetParams = [](auto...) { return Code::InvalidValue; };
  Variable loss = recordDropped();
  for (int step = 0; step < 3; ++step) {
    seed.set(step);
    ASSERT_THAT(tape.submit(), IsOk());
  }
  expectDropped(loss);
}

TEST_P(GraphReplay, WaitsForTheCheckOfAKernelAndDropsOneThatIsNoLongerTrusted) {
  auto kernelsOfASubmit = [&] {
    simulator.beginCounting();
    EXPECT_THAT(tape.submit(), IsOk());
    std::vector<std::string> names;
    for (const sim::LaunchCounts &launch : simulator.endCounting())
      names.push_back(launch.kernel);
    return names;
  };
  Twin rows = filled({5, 64}, [] { return 0; }), sum = filled({5, 64}, [] { return 0; });
  // The adder reads its result, so this leaves zeros in the pool first.
  tape.zero(tape.call(kernel("power"), sum, 1));
  ASSERT_THAT(tape.submit(), IsOk());
  tape.clear();
  Twin weight = noise({64});
  tape.call(RowAdder("mapped").kernelOn(device), rows, weight);
  EXPECT_THAT(kernelsOfASubmit(), ElementsAre("plain", "mapped"));
  ASSERT_THAT(tape.write(rows, noise({5, 64}).host), IsOk());
  EXPECT_THAT(kernelsOfASubmit(), ElementsAre("plain", "mapped"));
  forgetCalls();
  EXPECT_THAT(kernelsOfASubmit(), ElementsAre("mapped"));
  EXPECT_EQ(calls["graphLaunch"], 1);

  testing::internal::CaptureStderr();
  EXPECT_THAT(RowAddition(device, Rms(5)).run(RowAdder("wrong").kernelOn(device)), IsOk());
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("different results"));
  EXPECT_THAT(kernelsOfASubmit(), ElementsAre("plain"));
}

TEST_P(GraphReplay, RecordingAgainReusesTheMemory) {
  Variable loss = recordDropped();
  ASSERT_THAT(tape.submit(), IsOk());
  forgetCalls();
  tape.clear();
  seed.set(3);
  loss = recordDropped();
  ASSERT_THAT(tape.submit(), IsOk());
  for (const char *name : {"memAlloc", "moduleLoadDataEx", "graphInstantiate", "memcpyHtoD"})
    EXPECT_EQ(calls[name], 0) << name;
  expectDropped(loss);
}

TEST_P(GraphReplay, CanEndDuringTheCallersCapture) {
  Twin count = filled({3}, [] { return 0; });
  auto brief = std::make_unique<Tape>(device);
  brief->call(kernel("bump"), count);
  for (int step = 0; step < 3; ++step)
    ASSERT_THAT(brief->submit(), IsOk());
  cuda::StreamHandle stream = cuda::makeStream(driver);
  cuda::GraphHandle graph = nullptr;
  cuda::succeed(driver.streamBeginCapture(stream, cuda::CaptureMode::Global));
  brief.reset();
  EXPECT_EQ(driver.streamEndCapture(stream, &graph), cuda::Code::Success);
}

TEST_P(GraphReplay, CanBeCapturedInTheCallersGraph) {
  Variable loss = recordDropped();
  cuda::StreamHandle stream = cuda::makeStream(driver);
  for (int step = 0; step < 2; ++step)
    ASSERT_THAT(tape.submit(stream), IsOk());
  cuda::GraphHandle graph = nullptr;
  cuda::GraphExecHandle executable = nullptr;
  seed.set(5);
  forgetCalls();
  cuda::succeed(driver.streamBeginCapture(stream, cuda::CaptureMode::Global));
  ASSERT_THAT(tape.submit(stream), IsOk());
  cuda::succeed(driver.streamEndCapture(stream, &graph));
  EXPECT_EQ(calls["graphLaunch"], 0);
  cuda::succeed(driver.graphInstantiate(&executable, graph, 0));
  cuda::succeed(driver.graphLaunch(executable, stream));
  expectDropped(loss);
  ASSERT_THAT(tape.submit(stream), IsOk());
  expectDropped(loss);
}

} // namespace
} // namespace nf::test
