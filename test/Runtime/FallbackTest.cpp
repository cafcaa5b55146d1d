// The check of a launch against its fallback, on the simulator's driver.
#include "RowAdder.h"
#include "Streams.h"

#include "normfuse/Simulator/Simulator.h"

namespace nf::test {
namespace {

using namespace cuda;
using testing::ElementsAre;
using testing::HasSubstr;

class Fallback : public testing::Test {
protected:
  /// The kernels that `work` runs. What it prints is added to `warnings`.
  std::vector<std::string> kernelsOf(const std::function<void()> &work) {
    simulator.beginCounting();
    testing::internal::CaptureStderr();
    work();
    warnings += testing::internal::GetCapturedStderr();
    std::vector<std::string> names;
    for (const sim::LaunchCounts &launch : simulator.endCounting())
      names.push_back(launch.kernel);
    return names;
  }
  std::vector<std::string> kernelsOf(const RowAddition &addition, const Kernel &kernel) {
    return kernelsOf([&] { EXPECT_THAT(addition.run(kernel), IsOk()); });
  }
  void expectOneWarning(const std::string &words) const {
    EXPECT_THAT(warnings, HasSubstr(words));
    EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
  }

  sim::Simulator simulator;
  Driver driver = simulator.driver();
  Device device = Device::cuda(driver);
  RowAddition call{device, Rms(5)};
  std::string warnings;
};

TEST_F(Fallback, ASoundKernelIsCheckedOnceAndThenOnlyLaunched) {
  Kernel kernel = RowAdder("mapped").kernelOn(device);
  EXPECT_THAT(kernelsOf(call, kernel), ElementsAre("plain", "mapped"));
  call.expectAdded(1);
  driver.streamSynchronize = [](auto...) { return Code::NotSupported; };
  EXPECT_THAT(kernelsOf(call, kernel), ElementsAre("mapped"));
  driver = simulator.driver();
  call.expectAdded(2);
  EXPECT_EQ(warnings, "");
}

TEST_F(Fallback, AWrongKernelLeavesARightResultAndTurnsEveryLaunchToItsFallback) {
  Kernel sound = RowAdder("mapped").kernelOn(device), wrong = RowAdder("wrong").kernelOn(device);
  kernelsOf(call, sound);
  EXPECT_THAT(kernelsOf(call, wrong), ElementsAre("plain", "wrong"));
  call.expectAdded(2);
  EXPECT_THAT(kernelsOf(call, wrong), ElementsAre("plain"));
  EXPECT_THAT(kernelsOf(call, sound), ElementsAre("plain"));
  call.expectAdded(4);
  expectOneWarning("wrong and plain give different results");
}

TEST_F(Fallback, ZerosProveNothing) {
  Kernel kernel = RowAdder("wrong").kernelOn(device);
  Rms rms(5);
  std::ranges::fill(rms.x, 0);
  EXPECT_THAT(kernelsOf({device, rms}, kernel), ElementsAre("plain", "wrong"));
  std::ranges::fill(rms.dy, 0);
  EXPECT_THAT(kernelsOf({device, rms}, kernel), ElementsAre("plain", "wrong"));
  EXPECT_EQ(warnings, "");
  kernelsOf(call, kernel);
  call.expectAdded(1);
  expectOneWarning("different results");
}

TEST_F(Fallback, RunsForALaunchThatIsRefused) {
  RowAdder adder("mapped");
  adder.launch().threads = 2048;
  Kernel kernel = adder.kernelOn(device);
  for (int times : {1, 2}) {
    EXPECT_THAT(kernelsOf(call, kernel), ElementsAre("plain"));
    call.expectAdded(times);
  }
  expectOneWarning("cannot run mapped");
}

TEST_F(Fallback, RunsForAMapThatIsRefusedAfterTheCheck) {
  Kernel kernel = RowAdder("mapped").kernelOn(device);
  kernelsOf(call, kernel);
  driver.tensorMapEncodeTiled = [](auto...) { return Code::InvalidValue; };
  EXPECT_THAT(kernelsOf(call, kernel), ElementsAre("plain"));
  call.expectAdded(2);
  expectOneWarning("cannot run mapped");
}

TEST_F(Fallback, RunsForAKernelThatWantsTooMuchSharedMemory) {
  RowAdder adder("mapped");
  adder.launch().sharedBytes = 1 << 20;
  EXPECT_THAT(kernelsOf(call, adder.kernelOn(device)), ElementsAre("plain"));
  call.expectAdded(1);
  expectOneWarning("cannot reserve");
}

TEST_F(Fallback, DoesNotHideAFault) {
  EXPECT_THAT(call.run(RowAdder("faulty").kernelOn(device)),
              FailsWith(StatusCode::DeviceError, "out of bounds"));
}

TEST_F(Fallback, IsWhatAGraphCapturesUntilTheCheck) {
  Kernel kernel = RowAdder("mapped").kernelOn(device);
  StreamHandle stream = makeStream(driver);
  auto captureAndReplay = [&] {
    GraphHandle graph = nullptr;
    GraphExecHandle executable = nullptr;
    succeed(driver.streamBeginCapture(stream, CaptureMode::Global));
    EXPECT_THAT(call.run(kernel, stream), IsOk());
    succeed(driver.streamEndCapture(stream, &graph));
    succeed(driver.graphInstantiate(&executable, graph, 0));
    succeed(driver.graphLaunch(executable, stream));
  };
  EXPECT_THAT(kernelsOf(captureAndReplay), ElementsAre("plain"));
  EXPECT_THAT(kernelsOf(call, kernel), ElementsAre("plain", "mapped"));
  EXPECT_THAT(kernelsOf(captureAndReplay), ElementsAre("mapped"));
  call.expectAdded(3, stream);
}

TEST_F(Fallback, MayNotCopyMoreThanTheCallsMemory) {
  RowAdder adder("mapped");
  adder.launch().writes[0].byteOffset = 4;
  EXPECT_THAT(call.run(adder.kernelOn(device)), FailsWith(StatusCode::Internal, "does not fit"));
}

TEST_F(Fallback, IsNeverRunByTheDeviceSim) {
  RowAdder adder("mapped");
  adder.launch().threads = 2048;
  Rms rms(2);
  Floats y(rms.x.size());
  EXPECT_THAT(
      adder.kernelOn(Device::sim()).call({rms.matrix(rms.x), rms.vector(rms.w)}, {rms.matrix(y)}),
      FailsWith(StatusCode::DeviceError, "cannot run mapped"));
}

} // namespace
} // namespace nf::test
