// Guarded functions with tensors on a card: the code for a real one, on the simulator's driver.
#include "../Runtime/Streams.h"
#include "Bench.h"

namespace nf::test {
namespace {

using Fault = sim::Injection::Kind;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char *kSource = R"(
def tally(x: Tensor[N, D], w: Tensor[D], total: State[D]):
    total += sum(x, 0)
    y = tanh(x * w * total)
    return mean(y * y)

def twice(x: Tensor[N, D]):
    return 2 * x
)";

class Guarded : public Bench {
protected:
  Guarded() : Bench("card") {
    earlier = setWarningHandler([this](const std::string &text) { warnings.push_back(text); });
  }
  ~Guarded() override { setWarningHandler(earlier); }

  Kernel guarded(std::string_view name, const Device &on) const {
    return must(source.kernel(name, on));
  }
  Floats doubled() const {
    Floats values = floatsOf(x.host);
    for (float &value : values)
      value *= 2;
    return values;
  }

  /// The State and the running total of the gradient, after some submits of a tape.
  Floats train(const Device &on, int submits) const {
    const Tensor input = must(Tensor::upload(on, x.host)),
                 weight = must(Tensor::upload(on, w.host));
    const Tensor total = must(Tensor::upload(on, w.host)), sum = must(Tensor::upload(on, w.host));
    Tape steps(on);
    steps.parameter(weight, into("w", sum));
    steps.backward(
        steps.call(guarded("tally", on), steps.call(guarded("twice", on), input), weight, total));
    for (int submit = 0; submit < submits; ++submit)
      EXPECT_THAT(steps.submit(), IsOk());
    Floats values = floatsOf(must(Tensor::download(on, total)));
    std::ranges::copy(floatsOf(must(Tensor::download(on, sum))), std::back_inserter(values));
    return values;
  }

  /// Of `call`, on a stream that is being captured.
  Status capture(const std::function<Status(Stream)> &call) const {
    cuda::StreamHandle stream = cuda::makeStream(driver);
    cuda::succeed(driver.streamBeginCapture(stream, cuda::CaptureMode::Global));
    Status status = call(stream);
    cuda::GraphHandle graph = nullptr;
    EXPECT_EQ(driver.streamEndCapture(stream, &graph), cuda::Code::Success);
    return status;
  }

  Module source = must(Module::parse(kSource)).guarded();
  Twin x = noise({6, 40}), w = noise({40}), y = noise({6, 40});
  std::vector<std::string> warnings;
  WarningHandler earlier;
};

TEST_F(Guarded, TheHostsResultReplacesAWrongOneOnTheCard) {
  simulator.inject({Fault::Corrupt});
  ASSERT_THAT(guarded("twice", device).call({x}, {y}), IsOk());
  EXPECT_EQ(contents(y), doubled());
  EXPECT_TRUE(isLatchedOff(device));
  EXPECT_FALSE(isLatchedOff(Device::sim()));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cuda:0 is switched off")));
}

TEST_F(Guarded, OneWrongElementIsEnough) {
  driver.launchKernelEx = [&](auto... arguments) {
    const cuda::Code code = simulator.driver().launchKernelEx(arguments...);
    static_cast<float *>(y.data)[2 * 40 + 5] += 0.01F;
    return code;
  };
  ASSERT_THAT(guarded("twice", device).call({x}, {y}), IsOk());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("out[2, 5] is ")));
}

TEST_F(Guarded, ATrustedCallNeitherWaitsNorCopies) {
  const Kernel twice = guarded("twice", device);
  ASSERT_THAT(twice.call({x}, {y}), IsOk());
  driver.streamSynchronize = nullptr;
  driver.memcpyDtoHAsync = nullptr;
  driver.memcpyDtoDAsync = nullptr;
  driver.streamIsCapturing = nullptr;
  EXPECT_THAT(twice.call({x}, {y}), IsOk());
}

TEST_F(Guarded, ATapeSurvivesARefusalAtEachLaunchOfItsFirstSubmit) {
  const Floats want = train(Device::cpu(), 3);
  EXPECT_THAT(train(device, 3), isClose(want));
  const uint64_t count = simulator.launches() / 3;
  ASSERT_GE(count, 4);
  for (uint64_t launch = 1; launch <= count; ++launch) {
    resetLatch(device);
    simulator.inject({Fault::Refuse, launch});
    EXPECT_THAT(train(device, 3), isClose(want)) << launch;
    EXPECT_EQ(warnings.size(), launch);
  }
}

TEST_F(Guarded, ATapeLeavesItsGraphOnceTheCardIsSwitchedOff) {
  tape.copy(tape.call(guarded("twice", device), x), y);
  for (int submit = 0; submit < 3; ++submit)
    ASSERT_THAT(tape.submit(), IsOk());
  latchOff(device, "another function failed");
  const uint64_t before = simulator.launches();
  ASSERT_THAT(tape.write(y, x.host), IsOk());
  ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_EQ(simulator.launches(), before);
  EXPECT_EQ(contents(y), doubled());
}

TEST_F(Guarded, ATapeTakesNoGraphWhileItsCheckIsInDoubt) {
  x = filled({6, 40}, [] { return std::numeric_limits<float>::max() / 2; });
  tape.copy(tape.call(guarded("twice", device), x), y);
  for (int submit = 0; submit < 3; ++submit) {
    simulator.inject({Fault::Corrupt});
    ASSERT_THAT(tape.submit(), IsOk());
    EXPECT_EQ(contents(y), doubled());
  }
  EXPECT_FALSE(isLatchedOff(device));
}

TEST_F(Guarded, OnlyATrustedProgramCanBeCaptured) {
  const Kernel twice = guarded("twice", device);
  auto call = [&](Stream stream) { return twice.call({x}, {y}, stream); };
  EXPECT_THAT(capture(call), isRefused("make the call once outside the graph"));
  ASSERT_THAT(call(nullptr), IsOk());
  EXPECT_THAT(capture(call), IsOk());
  latchOff(device, "another function failed");
  EXPECT_THAT(capture(call), isRefused("cuda:0 is switched off"));
}

TEST_F(Guarded, ACheckDoesNotBreakTheCaptureOfAnotherStream) {
  const Stream other = cuda::makeStream(driver);
  simulator.inject({Fault::Corrupt});
  EXPECT_THAT(capture([&](Stream) { return guarded("twice", device).call({x}, {y}, other); }),
              IsOk());
  EXPECT_EQ(contents(y), doubled());
}

TEST_F(Guarded, PTXThatTheDriverRejectsIsLeftToTheHost) {
  driver.moduleLoadDataEx = [](auto...) { return cuda::Code::InvalidPtx; };
  ASSERT_THAT(guarded("twice", device).call({x}, {y}), IsOk());
  EXPECT_EQ(contents(y), doubled());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cannot load the PTX of twice")));
}

TEST_F(Guarded, ALostContextIsAnError) {
  simulator.inject({Fault::LoseContext});
  EXPECT_THAT(guarded("twice", device).call({x}, {y}),
              FailsWith(StatusCode::DeviceError, "the context of cuda:0 is lost"));
  EXPECT_FALSE(isLatchedOff(device));
  EXPECT_THAT(warnings, testing::IsEmpty());
}

TEST(Agreement, IsRelativeAboveOneAndTakesAllNonFiniteValuesAsAlike) {
  EXPECT_TRUE(agrees(0.0009, 0));
  EXPECT_FALSE(agrees(0.0011, 0));
  EXPECT_TRUE(agrees(1000.9, 1000));
  EXPECT_FALSE(agrees(1001.1, 1000));
  EXPECT_TRUE(agrees(NAN, -INFINITY));
  EXPECT_FALSE(agrees(NAN, 1));
  EXPECT_FALSE(agrees(1, INFINITY));
}

TEST(Agreement, ComparesElementsWhateverTheirStrides) {
  const Floats rows = {1, 2, 3, 4, 5, 6};
  Floats columns = {1, 4, 2, 5, 3, 6};
  const TensorView want(rows.data(), DType::F32, {2, 3});
  const TensorView got(columns.data(), DType::F32, {2, 3}, {1, 2});
  EXPECT_EQ(findDisagreement("y", got, want), std::nullopt);
  columns[3] = 7;
  EXPECT_EQ(findDisagreement("y", got, want), "y[1, 1] is 7 where the host has 5");
}

} // namespace
} // namespace nf::test
