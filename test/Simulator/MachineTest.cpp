// The simulator as a driver: what it loads, and the calls that it refuses.
#include "Gpu.h"

#include <random>
#include <thread>

namespace nf::sim::test {
namespace {

using cuda::Code;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

constexpr const char *kIncrement =
    "ld.global.u32 %r0, [%mine]; add.u32 %r0, %r0, 1; st.global.u32 [%mine], %r0;";

TEST(Loading, RefusesWhatItCannotRun) {
  const std::pair<std::string, std::string> bodies[] = {
      {"frobnicate.b32 %r0, %t;", "unknown instruction 'frobnicate.b32'"},
      {"add.fast.u32 %r0, %t, %t;", "unknown instruction 'add.fast.u32'"},
      {"exit; suq.width.b32 %r0, [%a];", "unknown instruction"},
      {"add.u32 %r0, %t;", "too few operands"},
      {"add.u32 %r0, %t, %t, %t;", "too many operands"},
      {"add.u32 %r8, %t, %t;", "unknown register '%r8'"},
      {"add.u64 %a, %a, %t;", "'%t' is 32 bits wide"},
      {"cvt.f32.s32 %r0, %t;", "needs a rounding mode"},
      {"bra NOWHERE;", "unknown label"},
      {"ld.global.u32 %r0, [tile];", "another state space"},
      {"setmaxnreg.inc.sync.aligned.u32 232;", "needs .target sm_90a"},
      {"wgmma.fence.sync.aligned; setmaxnreg.dec.sync.aligned.u32 20;", "from 24 to 256"},
      {"add.u32 %r0, %t %t;", "expected ';'"},
  };
  for (const auto &[body, why] : bodies) {
    Gpu gpu;
    Code code = gpu.load(probeModule(body));
    EXPECT_EQ(code, Code::InvalidPtx) << body;
    EXPECT_THAT(gpu.driver().describe(code),
                AllOf(HasSubstr("PTX line " + std::to_string(kFirstBodyLine)), HasSubstr(why)));
  }
}

TEST(Loading, MatchesTargetAndVersionToTheCard) {
  auto load = [](Card card, const std::string &version, const std::string &target) {
    return Gpu({card}).load(".version " + version + "\n.target " + target + "\n.address_size 64");
  };
  EXPECT_EQ(load(Card::sm80(), "8.0", "sm_90"), Code::NoBinaryForGpu);
  EXPECT_EQ(load(Card::sm90(), "8.0", "sm_90a"), Code::Success);
  EXPECT_EQ(load(Card::sm90(), "7.8", "sm_90a"), Code::InvalidPtx);
  EXPECT_EQ(load({.major = 10}, "7.0", "sm_80"), Code::Success);
  EXPECT_EQ(load({.major = 10}, "8.0", "sm_90a"), Code::NoBinaryForGpu);
  EXPECT_EQ(load({.driverVersion = 12000}, "8.0", "sm_80"), Code::Success);
  EXPECT_EQ(load({.driverVersion = 12000}, "8.1", "sm_80"), Code::UnsupportedPtxVersion);
}

TEST(Loading, DamagedTextLoadsOrGivesItsLine) {
  std::string good = probeModule(std::string(kIncrement) + R"(
      AGAIN: mov.b64 %a, {%r0, %r1}; setp.lt.and.u32 %p|%q, %t, 3, !%p; @%p bra AGAIN;
      cp.async.cg.shared.global [%tile+16], [%data], 16, %r0; cvt.rn.bf16x2.f32 %r0, %r1, %r2;
      { .reg .b16 h<2>; mov.b32 {h0, h1}, %r0; } bar.red.popc.u32 %r0, 0, %p;)");
  std::mt19937 random(1);
  Gpu gpu;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text = good;
    text.replace(random() % text.size(), random() % 6, good, random() % good.size(), random() % 6);
    if (Code code = gpu.load(text); code != Code::Success)
      ASSERT_THAT(gpu.driver().describe(code), HasSubstr("PTX")) << text;
  }
}

TEST(Calls, NeedInitAndAContext) {
  Simulator simulator;
  const cuda::Driver &driver = simulator.driver();
  cuda::DevicePointer pointer = 0;
  EXPECT_EQ(driver.memAlloc(&pointer, 4), Code::NotInitialized);
  EXPECT_EQ(driver.init(0), Code::Success);
  EXPECT_EQ(driver.memAlloc(&pointer, 4), Code::InvalidContext);
}

TEST(Calls, FreedMemoryIsOutOfBounds) {
  Gpu gpu;
  gpu.check(gpu.load(probeModule(kIncrement)));
  cuda::DevicePointer data = gpu.upload<int>({0});
  gpu.check(gpu.driver().memFree(data));
  EXPECT_EQ(gpu.launch("probe", {}, data), Code::IllegalAddress);
  EXPECT_EQ(gpu.driver().memFree(data), Code::InvalidValue);
}

TEST(Calls, DevicesShareNeitherKernelsNorMemory) {
  Gpu gpu({.card = {.devices = 2}});
  gpu.check(gpu.load(probeModule(kIncrement)));
  cuda::DevicePointer onFirst = gpu.upload<int>({0});
  cuda::ContextHandle second = nullptr;
  gpu.check(gpu.driver().primaryCtxRetain(&second, 1));
  gpu.check(gpu.driver().ctxPushCurrent(second));
  EXPECT_EQ(gpu.launch("probe", {}, gpu.upload<int>({0})), Code::InvalidHandle);
  gpu.check(gpu.load(probeModule(kIncrement)));
  EXPECT_EQ(gpu.launch("probe", {}, onFirst), Code::IllegalAddress);
}

TEST(Calls, HostThreadsLaunchAtOnce) {
  Gpu gpu;
  gpu.check(gpu.load(probeModule(kIncrement)));
  cuda::ContextHandle context = nullptr;
  gpu.check(gpu.driver().ctxGetCurrent(&context));
  cuda::DevicePointer data = gpu.upload(std::vector<int>(256));
  std::vector<std::jthread> threads(4);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i] {
      gpu.check(gpu.driver().ctxPushCurrent(context));
      for (int turn = 0; turn < 100; ++turn)
        gpu.run("probe", {{1}, {64}}, data + 256 * i);
    });
  }
  threads.clear();
  EXPECT_THAT(gpu.download<int>(data, 256), Each(100));
}

class Graphs : public testing::TestWithParam<Venue> {
protected:
  void beginCapture() {
    gpu.check(driver.streamCreate(&stream, 1));
    gpu.check(driver.streamBeginCapture(stream, cuda::CaptureMode::Global));
  }

  Gpu gpu{GetParam()};
  const cuda::Driver &driver = gpu.driver();
  cuda::StreamHandle stream = nullptr;
  cuda::GraphHandle graph = nullptr;
};
INSTANTIATE_TEST_SUITE_P(, Graphs, testing::ValuesIn(venues()), nameOfVenue);

TEST_P(Graphs, RunOnlyWhenReplayed) {
  gpu.check(gpu.load(probeModule(kIncrement)));
  cuda::FunctionHandle probe = gpu.function("probe");
  cuda::DevicePointer data = gpu.upload(std::vector<int>(32)), argument = data;
  void *arguments[] = {&argument};
  beginCapture();
  gpu.check(driver.launchKernel(probe, 1, 1, 1, 32, 1, 1, 0, stream, arguments, nullptr));
  argument = 0;
  gpu.check(driver.streamEndCapture(stream, &graph));
  EXPECT_THAT(gpu.download<int>(data, 32), Each(0));

  cuda::GraphExecHandle executable = nullptr;
  gpu.check(driver.graphInstantiate(&executable, graph, 0));
  gpu.check(driver.graphLaunch(executable, stream));
  gpu.check(driver.graphLaunch(executable, stream));
  gpu.check(driver.streamSynchronize(stream));
  EXPECT_THAT(gpu.download<int>(data, 32), Each(2));
}

TEST_P(Graphs, AreBrokenByAnAllocation) {
  cuda::DevicePointer pointer = 0;
  beginCapture();
  EXPECT_EQ(driver.memAlloc(&pointer, 4), Code::StreamCaptureUnsupported);
  EXPECT_EQ(driver.streamEndCapture(stream, &graph), Code::StreamCaptureInvalidated);
}

} // namespace
} // namespace nf::sim::test
