// Tensor maps as kernel arguments, and in bundles.
#include "RowAdder.h"

#include "normfuse/Runtime/Explanation.h"
#include "normfuse/Simulator/Simulator.h"

namespace nf::test {
namespace {

class TensorMaps : public testing::Test {
protected:
  TensorMaps() { adder.launch().fallback.clear(); }
  TensorMap &map() { return adder.launch().tensorMaps[0]; }

  sim::Simulator simulator;
  Device device = Device::cuda(simulator.driver());
  RowAdder adder{"mapped"};
};

TEST_F(TensorMaps, FollowEachCallsAddressesAndSizes) {
  Kernel kernel = adder.kernelOn(device);
  RowAddition calls[] = {{device, Rms(5)}, {device, Rms(5, 1)}, {device, Rms(1)}, {device, Rms(0)}};
  for (const RowAddition &call : calls) {
    ASSERT_THAT(call.run(kernel), IsOk());
    call.expectAdded(1);
  }
}

TEST_F(TensorMaps, BeginAtTheirOffsetAndGiveZerosPastTheirEnd) {
  map().byteOffset = 256;
  map().sizes[1] += -1;
  RowAddition call(device, Rms(3));
  ASSERT_THAT(call.run(adder.kernelOn(device)), IsOk());
  Floats expected = call.rms.dy;
  for (size_t i = 0; i + 64 < expected.size(); ++i)
    expected[i] += call.rms.x[i + 64];
  EXPECT_EQ(call.result(), expected);
}

TEST_F(TensorMaps, OfAnEmptyTensorMayBePassedButNotUsed) {
  map().sizes[0] = 0;
  RowAddition call(device, Rms(1));
  EXPECT_THAT(call.run(adder.kernelOn(device)),
              FailsWith(StatusCode::DeviceError, "not an encoded tensor map"));
  adder.launch().kernel = "blind";
  ASSERT_THAT(call.run(adder.kernelOn(device)), IsOk());
  EXPECT_EQ(call.result()[0], call.rms.dy[0] + 1);
}

TEST_F(TensorMaps, ThatTheDriverRefusesAreErrors) {
  map().byteOffset = 4;
  EXPECT_THAT(RowAddition(device, Rms(2)).run(adder.kernelOn(device)),
              FailsWith(StatusCode::DeviceError, "no multiple of 16"));
}

TEST_F(TensorMaps, AreExplainedAsReadsOfTheirTensors) {
  Explanation explanation;
  explanation.add(adder.variants()[0].program, {}, /*isBackward=*/false);
  ASSERT_EQ(explanation.kernels.at(0).reads.size(), 1U);
  EXPECT_EQ(explanation.buffers[explanation.kernels[0].reads[0]].name, "x");
}

TEST(Bundle, MapsAndFallbacksThatPointNowhereAreRefused) {
  void (*const damages[])(Launch &) = {
      [](Launch &launch) { launch.arguments[1].index = 1; },
      [](Launch &launch) { launch.tensorMaps[0].base.index = 99; },
      [](Launch &launch) { launch.tensorMaps[0].base.kind = KernelArgument::Kind::TensorMap; },
      [](Launch &launch) { launch.tensorMaps[0].box.resize(6); },
      [](Launch &launch) { launch.tensorMaps[0].byteStrides.clear(); },
      [](Launch &launch) { launch.tensorMaps[0].swizzleBytes = 48; },
      [](Launch &launch) { launch.writes[0].base.kind = KernelArgument::Kind::Integer; },
      [](Launch &launch) { launch.fallback[0].arguments[0].index = -1; },
      [](Launch &launch) { launch.fallback.resize(2); },
      [](Launch &launch) { launch.fallback[0].fallback.resize(1); },
  };
  const RowAdder sound("mapped");
  ASSERT_THAT(sound.reread(), IsOk());
  for (auto damage : damages) {
    RowAdder adder = sound;
    damage(adder.launch());
    EXPECT_THAT(adder.reread(), FailsWith(StatusCode::InvalidFile, "malformed program"));
  }
}

} // namespace
} // namespace nf::test
