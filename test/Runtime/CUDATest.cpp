// The CUDA runtime, on the simulator's driver and, where there is a card, on the real one.
#include "Fixture.h"
#include "Streams.h"

#include "normfuse/Simulator/Simulator.h"

#include <dlfcn.h>

#include <set>
#include <thread>

namespace nf::test {
namespace {

using namespace cuda;

/// The tensors of one training step, in a card's memory.
struct Step {
  Step(const Device &device, const Rms &rms)
      : rms(rms), device(device), x(upload(rms.matrix(rms.x))), w(upload(rms.vector(rms.w))),
        dy(upload(rms.matrix(rms.dy))), y(upload(rms.matrix(Floats(rms.x.size(), NAN)))),
        dx(upload(rms.matrix(Floats(rms.x.size(), NAN)))),
        dw(upload(rms.vector(Floats(rms.width, NAN)))),
        tape(must(Buffer::allocate(device, rms.rows * sizeof(float)))),
        workspace(must(Buffer::allocate(device, 4 << 20))) {}

  Status run(const Kernel &kernel, Stream stream, bool givesWorkspace = true) const {
    Resources resources(stream);
    resources.tape = {tape.data(), tape.bytes()};
    if (givesWorkspace)
      resources.workspace = {workspace.data(), workspace.bytes()};
    NF_ASSIGN(pullback, kernel.forward({x, w}, {y}, {}, resources));
    return pullback.backward({dy}, {{"x", dx}, {"w", dw}}, resources);
  }

  void expectDone(Stream stream) const {
    EXPECT_THAT(read(y, stream), isNear(rms.y));
    EXPECT_THAT(read(dx, stream), isNear(rms.dx));
    EXPECT_THAT(read(dw, stream), isNear(rms.dw));
  }

  Tensor upload(const TensorView &host) const { return must(Tensor::upload(device, host)); }
  Floats read(const Tensor &tensor, Stream stream) const {
    Tensor host = must(Tensor::download(device, tensor, stream));
    const auto *data = static_cast<const float *>(host.data);
    return {data, data + host.elementCount()};
  }

  Rms rms;
  Device device;
  Tensor x, w, dy, y, dx, dw;
  Buffer tape, workspace;
};

ContextHandle currentContext(const Driver &driver) {
  ContextHandle context = nullptr;
  succeed(driver.ctxGetCurrent(&context));
  return context;
}

class AnyDriver : public testing::TestWithParam<std::string> {
protected:
  void SetUp() override {
    std::string error;
    const Driver *chosen = GetParam() == "card" ? systemDriver(error) : &simulator.driver();
    if (!chosen)
      GTEST_SKIP() << error;
    driver = *chosen;
    succeed(driver.init(0));
  }

  sim::Simulator simulator{{sim::Card::sm90(4)}};
  Driver driver;
  Device device = Device::cuda(driver);
  Kernel kernel = fixtureKernel(device);
};

INSTANTIATE_TEST_SUITE_P(, AnyDriver, testing::Values("simulator", "card"),
                         [](const auto &info) { return info.param; });

TEST_P(AnyDriver, AThreadWithNoContextIsLeftWithNone) {
  ASSERT_EQ(currentContext(driver), nullptr);
  Step step(device, Rms(70));
  for (Stream stream : {Stream(), Stream(makeStream(driver))}) {
    ASSERT_THAT(step.run(kernel, stream), IsOk());
    step.expectDone(stream);
    EXPECT_EQ(currentContext(driver), nullptr);
  }
}

TEST_P(AnyDriver, ACallOnlyLaunchesAndOnlyOnTheCallersStream) {
  Step step(device, Rms(70));
  StreamHandle stream = makeStream(driver);
  ASSERT_THAT(step.run(kernel, stream), IsOk());

  const Driver original = driver;
  std::vector<StreamHandle> launches;
  driver.launchKernelEx = [&](const LaunchConfig *config, auto... rest) {
    launches.push_back(config->stream);
    return original.launchKernelEx(config, rest...);
  };
  auto refuse = [](auto...) { return Code::NotSupported; };
  driver.memAlloc = refuse;
  driver.moduleLoadDataEx = refuse;
  driver.streamSynchronize = refuse;
  EXPECT_THAT(step.run(kernel, stream), IsOk());
  driver = original;
  EXPECT_THAT(launches, testing::ElementsAre(stream, stream, stream));
}

TEST_P(AnyDriver, TheFirstCallCanBeCapturedInAGraphAndReplayed) {
  Step step(device, Rms(70)), next(device, Rms(70, /*seed=*/1));
  StreamHandle stream = makeStream(driver);
  ContextHandle context = nullptr;
  succeed(driver.streamGetCtx(stream, &context));
  succeed(driver.ctxPushCurrent(context));

  GraphHandle graph = nullptr;
  GraphExecHandle executable = nullptr;
  succeed(driver.streamBeginCapture(stream, CaptureMode::Global));
  EXPECT_THAT(step.run(kernel, stream), IsOk());
  succeed(driver.streamEndCapture(stream, &graph));
  succeed(driver.graphInstantiate(&executable, graph, 0));
  EXPECT_THAT(step.read(step.y, stream), testing::Each(testing::IsNan()));

  kernel = fixtureKernel(device); // The graph must not need the kernel that made it.
  auto address = [](const Tensor &tensor) { return reinterpret_cast<DevicePointer>(tensor.data); };
  for (Tensor Step::*input : {&Step::x, &Step::w, &Step::dy})
    succeed(driver.memcpyDtoDAsync(address(step.*input), address(next.*input),
                                   (step.*input).extent()->bytes(), stream));
  succeed(driver.graphLaunch(executable, stream));
  step.rms = next.rms;
  step.expectDone(stream);
  succeed(driver.ctxPopCurrent(&context));
}

TEST_P(AnyDriver, ACaptureWithNoWorkspaceIsRefusedAndSurvives) {
  Step step(device, Rms(70));
  StreamHandle stream = makeStream(driver);
  GraphHandle graph = nullptr;
  succeed(driver.streamBeginCapture(stream, CaptureMode::Global));
  EXPECT_THAT(step.run(kernel, stream, /*givesWorkspace=*/false), isRefused("needs a workspace"));
  EXPECT_EQ(driver.streamEndCapture(stream, &graph), Code::Success);
}

TEST_P(AnyDriver, ThreadsShareAKernelAndSomeShareAStream) {
  const Stream perThread = reinterpret_cast<Stream>(2), shared = makeStream(driver);
  const Stream streams[] = {shared, shared, perThread, perThread, nullptr, makeStream(driver)};
  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < std::size(streams); ++seed)
    threads.emplace_back([&, seed] {
      Step step(device, Rms(40 + 30 * seed, seed));
      for (int round = 0; round < (GetParam() == "card" ? 500 : 3); ++round)
        ASSERT_THAT(step.run(kernel, streams[seed], /*givesWorkspace=*/false), IsOk());
      step.expectDone(streams[seed]);
    });
}

TEST_P(AnyDriver, ANewThreadWaitsForTheWorkspaceOfOneThatEnded) {
  const Step step(device, Rms(70));
  auto count = [](auto &function, size_t &calls) {
    function = [original = function, &calls](auto... arguments) {
      ++calls;
      return original(arguments...);
    };
  };
  size_t allocations = 0, marks = 0, waits = 0;
  count(driver.memAlloc, allocations);
  count(driver.eventRecord, marks);
  count(driver.eventSynchronize, waits);
  const Stream perThread = reinterpret_cast<Stream>(2);
  std::set<std::thread::id> ids;
  for (size_t threads = 1; threads <= 8; ++threads) {
    std::thread([&] {
      ids.insert(std::this_thread::get_id());
      for (int round = 0; round < 2; ++round)
        EXPECT_THAT(step.run(kernel, perThread, /*givesWorkspace=*/false), IsOk());
      EXPECT_THAT(device.synchronize(perThread), IsOk());
    }).join();
    EXPECT_EQ(allocations, ids.size());
    EXPECT_EQ(waits, threads - ids.size());
    EXPECT_EQ(marks, 2 * threads);
  }
}

TEST_P(AnyDriver, HostMemoryIsRefusedUnlessTheCardCanReadIt) {
  Step step(device, Rms(3));
  int readsHostMemory = 0;
  succeed(driver.deviceGetAttribute(&readsHostMemory, DeviceAttribute::PageableMemoryAccess, 0));
  Status status = kernel.call({step.x, step.rms.vector(step.rms.w)}, {step.y});
  if (readsHostMemory != 0)
    EXPECT_THAT(step.read(step.y, nullptr), isNear(step.rms.y));
  else
    EXPECT_THAT(status, isRefused("w is not in memory that cuda:0 can reach"));
}

TEST_P(AnyDriver, PTXThatDoesNotLoadGivesTheDriversLog) {
  Bundle bundle = must(Bundle::load(kFixture));
  for (Variant &variant : bundle.entries[0].variants)
    variant.program.code.insert(variant.program.code.rfind("ret;") + 1, "gr");
  Step step(device, Rms(3));
  Status status = step.run(must(bundle.kernel("rms", device)), nullptr);
  EXPECT_THAT(status, FailsWith(StatusCode::DeviceError, "cannot load the PTX of rms"));
  EXPECT_THAT(status.message(), testing::HasSubstr("rgret"));
}

TEST_P(AnyDriver, AMissingDeviceAndTooMuchMemoryAreErrors) {
  EXPECT_THAT(Device::cuda(driver, 99).info(), FailsWith(StatusCode::Unavailable, "cuda:99"));
  EXPECT_THAT(Buffer::allocate(device, size_t{1} << 55),
              FailsWith(StatusCode::OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"));
}

TEST(Card, ItRunsInContextsThatTheCallerMadeAndDestroyed) {
  std::string error;
  const Driver *driver = systemDriver(error);
  if (!driver)
    GTEST_SKIP() << error;
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  auto *create = reinterpret_cast<Code (*)(ContextHandle *, unsigned, DeviceHandle)>(
      dlsym(library, "cuCtxCreate_v2"));
  auto *destroy = reinterpret_cast<Code (*)(ContextHandle)>(dlsym(library, "cuCtxDestroy_v2"));
  Kernel kernel = fixtureKernel(Device::cuda());
  for (unsigned seed = 0; seed < 2; ++seed) {
    ContextHandle own = nullptr, owner = nullptr;
    succeed(create(&own, 0, 0));
    {
      Step step(Device::cuda(), Rms(70, seed));
      succeed(driver->pointerGetAttribute(&owner, PointerAttribute::Context,
                                          reinterpret_cast<DevicePointer>(step.y.data)));
      EXPECT_EQ(owner, own);
      ASSERT_THAT(step.run(kernel, nullptr, /*givesWorkspace=*/false), IsOk());
      step.expectDone(nullptr);
    }
    EXPECT_EQ(currentContext(*driver), own);
    succeed(destroy(own));
  }
}

TEST(Simulated, EachOfTwoCardsRunsWhileTheOtherIsCurrent) {
  sim::Simulator simulator({{.multiprocessors = 4, .devices = 2}});
  const Driver &driver = simulator.driver();
  succeed(driver.init(0));
  ContextHandle first = nullptr;
  succeed(driver.primaryCtxRetain(&first, 0));
  succeed(driver.ctxPushCurrent(first));
  std::shared_ptr<Function> function = must(must(Bundle::load(kFixture)).function("rms"));
  for (int ordinal : {0, 1}) {
    Kernel kernel(function, Device::cuda(driver, ordinal));
    Step step(kernel.device(), Rms(9, ordinal));
    ASSERT_THAT(step.run(kernel, nullptr), IsOk());
    step.expectDone(nullptr);
    EXPECT_THAT(step.run(kernel, makeStream(driver, 1 - ordinal)), isRefused("another device"));
    EXPECT_EQ(currentContext(driver), first);
  }
}

TEST(Simulated, TheTargetFollowsTheCardAndTheDriver) {
  const std::pair<sim::Card, Target> cases[] = {
      {{.major = 8, .minor = 6, .sharedBytesPerBlock = 99 << 10}, Target::SM80},
      {{.driverVersion = 12000}, Target::SM80},
      {{.driverVersion = 12010}, Target::SM90A},
      {{.major = 10}, Target::SM80},
      {{.major = 12, .sharedBytesPerBlock = 99 << 10}, Target::SM80}};
  for (auto [card, target] : cases) {
    Device device = Device::sim({card});
    EXPECT_EQ(must(device.info()).target, target);
    Rms(9).expectOf(fixtureKernel(device));
  }
}

TEST(Simulated, ACardThatIsTooOldIsRefused) {
  sim::Simulator simulator;
  Driver driver = simulator.driver();
  driver.deviceGetAttribute = [](int *value, DeviceAttribute, DeviceHandle) {
    *value = 7;
    return Code::Success;
  };
  EXPECT_THAT(Device::cuda(driver).info(), FailsWith(StatusCode::Unavailable, "needs 8.0"));
}

TEST(Simulated, ADriverThatIsTooOldForThePTXIsNamed) {
  Bundle bundle = must(Bundle::load(kFixture));
  for (Variant &variant : bundle.entries[0].variants)
    if (size_t at = variant.program.code.find(".version "); at != std::string::npos)
      variant.program.code.replace(at, 12, ".version 8.8");
  Rms rms(1);
  Kernel kernel = must(bundle.kernel("rms", Device::sim({{.driverVersion = 12020}})));
  EXPECT_THAT(kernel.run({rms.matrix(rms.x), rms.vector(rms.w)}),
              FailsWith(StatusCode::DeviceError, "for CUDA 12.2 and needs an update"));
}

TEST(Simulated, AFailedLaunchNamesTheKernelAndTheError) {
  sim::Simulator simulator;
  Driver driver = simulator.driver();
  driver.launchKernelEx = [](auto...) { return Code::IllegalAddress; };
  Kernel kernel = fixtureKernel(Device::cuda(driver));
  Status status = Step(kernel.device(), Rms(3)).run(kernel, nullptr);
  EXPECT_THAT(status, FailsWith(StatusCode::DeviceError, "CUDA_ERROR_ILLEGAL_ADDRESS"));
  EXPECT_THAT(status.message(), testing::StartsWith("cannot run nf_rms_forward"));
}

} // namespace
} // namespace nf::test
