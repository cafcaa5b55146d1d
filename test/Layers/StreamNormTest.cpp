// What only C++ or a card's own memory can show. test_stream_*.py hold the numbers to a model.
#include "../Runtime/Allocations.h"
#include "../Runtime/Rms.h"
#include "../Runtime/Streams.h"

#include "normfuse/Layers/StreamNorm.h"
#include "normfuse/Runtime/Latch.h"
#include "normfuse/Simulator/Simulator.h"

namespace nf::test {
namespace {

using Kind = sim::Injection::Kind;
constexpr int64_t kWidth = 37, kWindow = 8;

/// The code for a real card, on the simulator's driver.
struct Card {
  sim::Simulator simulator;
  cuda::Driver driver = simulator.driver();
  Device device = Device::cuda(driver);

  /// Never destroyed, as the layer's kernels keep their devices.
  static Card &only() {
    static auto *card = new Card;
    return *card;
  }
};

Floats noise(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  Floats values(count);
  for (float &value : values)
    value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

void append(Floats &trace, const TensorView &host) {
  for (int64_t i = 0; i < host.elementCount(); ++i)
    trace.push_back(static_cast<float>(
        loadElement(host.dtype, static_cast<char *>(host.data) + i * byteWidth(host.dtype))));
}

/// A layer, its caller's tensors on a device, and all that it has given back.
struct Learner {
  Device device;
  StreamNorm layer = must(StreamNorm::create(
      kWidth, kWindow, {.optimizer = Adam{.lr = 0.01, .eps = 1e-3}, .device = device}));
  Floats trace;
  unsigned seed = 0;

  Tensor samples(int64_t count = 1) {
    const Floats values = noise(count * kWidth, ++seed);
    return must(Tensor::upload(
        device, count == 1 ? TensorView(values.data(), DType::F32, {kWidth})
                           : TensorView(values.data(), DType::F32, {count, kWidth})));
  }

  /// Seven launches.
  Status miniBatch() {
    for (int64_t count : {1, 3, 1}) {
      const Tensor y = samples(count), dx = samples(count);
      NF_TRY(layer.forward(samples(count), y));
      NF_TRY(layer.backward(samples(count), dx, Activation::Tanh));
      for (const Tensor &result : {y, dx})
        append(trace, must(Tensor::download(device, result)));
    }
    return layer.step(0.2);
  }

  Floats after(int miniBatches) {
    for (int i = 0; i < miniBatches; ++i)
      EXPECT_THAT(miniBatch(), IsOk());
    Floats all = trace;
    for (const auto &[name, tensor] : must(layer.stateDict()))
      append(all, tensor);
    return all;
  }
};

class StreamNormOnACard : public testing::Test {
protected:
  StreamNormOnACard()
      : handler(setWarningHandler([&](const std::string &text) { warnings.push_back(text); })) {}
  ~StreamNormOnACard() override {
    setWarningHandler(handler);
    repair();
  }

  void repair() {
    card.driver = card.simulator.driver();
    card.simulator.clearInjections();
    resetLatch(card.device);
    warnings.clear();
  }

  void expectToRecover(Kind kind, uint64_t launch, int miniBatches) {
    SCOPED_TRACE("launch " + std::to_string(launch));
    repair();
    card.simulator.inject({kind, launch});
    Learner learner{card.device};
    EXPECT_THAT(learner.after(miniBatches), isNear(Learner{Device::cpu()}.after(miniBatches)));
    EXPECT_EQ(learner.layer.device().name(), "cpu");
    EXPECT_EQ(warnings.size(), 1U);
  }

  Card &card = Card::only();
  std::vector<std::string> warnings;
  WarningHandler handler;
};

TEST_F(StreamNormOnACard, AgreesWithTheHost) {
  Learner learner{card.device};
  EXPECT_THAT(learner.after(5), isNear(Learner{Device::cpu()}.after(5)));
  EXPECT_EQ(learner.layer.device().name(), "cuda:0");
  EXPECT_THAT(warnings, testing::IsEmpty());
}

TEST_F(StreamNormOnACard, ARefusalAtAnyLaunchLosesNothing) {
  // In the first mini-batch each kernel is being checked, and by the fourth each is trusted.
  for (uint64_t launch = 1; launch <= 28; ++launch)
    expectToRecover(Kind::Refuse, launch, 5);
}

TEST_F(StreamNormOnACard, AWrongFirstResultLosesNothing) {
  for (uint64_t launch = 1; launch <= 7; ++launch)
    expectToRecover(Kind::Corrupt, launch, 2);
}

TEST_F(StreamNormOnACard, ALostContextIsAnError) {
  for (int before : {0, 3}) {
    repair();
    Learner learner{card.device};
    learner.after(before);
    const Tensor x = learner.samples(), y = learner.samples();
    card.simulator.inject({Kind::LoseContext});
    EXPECT_THAT(learner.layer.forward(x, y), FailsWith(StatusCode::DeviceError, "is lost"));
    EXPECT_FALSE(learner.layer.stateDict().ok());
    card.simulator.clearInjections();
  }
}

TEST_F(StreamNormOnACard, ATrustedSampleOnlyLaunchesOnItsStream) {
  Learner learner{card.device};
  learner.after(3);
  const Tensor x = learner.samples(), y = learner.samples();
  cuda::StreamHandle stream = cuda::makeStream(card.driver);
  ASSERT_THAT(learner.layer.setStream(stream), IsOk());

  std::vector<cuda::StreamHandle> launches;
  card.driver.launchKernelEx = [&](const cuda::LaunchConfig *config, auto... rest) {
    launches.push_back(config->stream);
    return card.simulator.driver().launchKernelEx(config, rest...);
  };
  auto forbid = [](auto &...entries) {
    ((entries = [](auto...) { return cuda::Code::NotSupported; }), ...);
  };
  forbid(card.driver.memcpyDtoH, card.driver.memcpyHtoD, card.driver.memcpyDtoHAsync,
         card.driver.memcpyHtoDAsync, card.driver.memAlloc, card.driver.streamSynchronize);
  EXPECT_THAT(learner.layer.forward(x, y), IsOk());
  EXPECT_THAT(learner.layer.backward(x, y, Activation::Tanh), IsOk());
  EXPECT_THAT(learner.layer.step(), IsOk());
  EXPECT_THAT(launches, testing::ElementsAre(stream, stream, stream));
}

TEST_F(StreamNormOnACard, OnlyAfterTheLatchMayTensorsBeOnTheHost) {
  Learner learner{card.device}, twin{Device::cpu()};
  learner.after(1);
  EXPECT_THAT(learner.layer.setTensorDevice(Device::cpu()), isRefused("the layer is on cuda:0"));
  latchOff(card.device, "a test");
  ASSERT_THAT(learner.layer.setTensorDevice(learner.device = Device::cpu()), IsOk());
  EXPECT_THAT(learner.after(1), isNear(twin.after(2)));
}

TEST_F(StreamNormOnACard, TheCallersOwnStatisticsMoveOnceWhateverGoesWrong) {
  auto run = [](const Device &device) {
    Learner learner{device};
    const Floats zeros(kWidth);
    auto zero = [&] { return must(Tensor::upload(device, {zeros.data(), DType::F32, {kWidth}})); };
    const Tensor mean = zero(), var = zero(), seen = zero(), dgamma = zero(), dbeta = zero();
    const Tensor gamma = learner.samples(), y = zero(), dx = zero();
    const Tensor x = zero(), normalized = zero(), scale = zero();
    for (int i = 0; i < 5; ++i) {
      EXPECT_THAT(learner.layer.forwardWith({mean, var, seen, gamma, gamma}, learner.samples(), y,
                                            {x, normalized, scale}),
                  IsOk());
      EXPECT_THAT(learner.layer.backwardWith({x, normalized, scale}, gamma, dx, dgamma, dbeta),
                  IsOk());
    }
    for (const Tensor &tensor : {mean, var, seen, dgamma, dbeta, y, dx})
      append(learner.trace, must(Tensor::download(device, tensor)));
    return learner.trace;
  };
  for (const sim::Injection &fault :
       {sim::Injection{Kind::Corrupt, 3}, {Kind::Corrupt, 4}, {Kind::Refuse, 8}}) {
    repair();
    card.simulator.inject(fault);
    EXPECT_THAT(run(card.device), isNear(run(Device::cpu())));
    EXPECT_EQ(warnings.size(), 1U);
  }
}

TEST_F(StreamNormOnACard, OneFileResumesLayersAndTensorsBitForBit) {
  const std::string path = testing::TempDir() + "stream-norm.safetensors";
  Learner first{card.device}, second{card.device};
  first.after(2);
  const Tensor w = first.samples(), restored = second.samples();
  ASSERT_THAT(saveCheckpoint(path, {{"norm", first.layer}}, {{"w", w}}, card.device), IsOk());
  const io::Safetensors file = must(io::Safetensors::open(path));
  std::remove(path.c_str());

  EXPECT_THAT(loadCheckpoint(file, {{"norm", second.layer}}, {{"v", restored}}, card.device),
              FailsWith(StatusCode::InvalidFile, "no tensor 'v'"));
  EXPECT_EQ(must(second.layer.diagnostics()).seen, 0);
  ASSERT_THAT(loadCheckpoint(file, {{"norm", second.layer}}, {{"w", restored}}, card.device),
              IsOk());
  first.trace.clear();
  second.seed = first.seed;
  append(first.trace, must(Tensor::download(card.device, w)));
  append(second.trace, must(Tensor::download(card.device, restored)));
  EXPECT_EQ(first.after(2), second.after(2));
}

Status learnOneSample(const TensorView &x, const TensorView &y, const TensorView &dy,
                      const TensorView &dx, const std::string &path) {
  NF_ASSIGN(layer, nf::StreamNorm::create(kWidth, 1000, {.optimizer = nf::SGD{.lr = 0.5}}));
  NF_TRY(layer.forward(x, y));
  NF_TRY(layer.backward(dy, dx, nf::Activation::Tanh));
  NF_TRY(layer.step());
  NF_TRY(layer.save(path));
  return {};
}

TEST(StreamNorm, TheFirstStepMovesBetaAlone) {
  const std::string path = testing::TempDir() + "stream-norm-first.safetensors";
  Learner learner{Device::cpu()};
  const Tensor dy = learner.samples();
  ASSERT_THAT(learnOneSample(learner.samples(), learner.samples(), dy, learner.samples(), path),
              IsOk());
  const StateDict state = must(readStateDict(path));
  std::remove(path.c_str());
  Floats expected(kWidth, 1), found;
  for (float value : noise(kWidth, 1))
    expected.push_back(-value / 2);
  append(found, state.at("gamma"));
  append(found, state.at("beta"));
  EXPECT_EQ(found, expected);
}

TEST(StreamNorm, ASampleAllocatesNothing) {
  Learner learner{Device::cpu()};
  learner.after(1);
  const Tensor x = learner.samples(), y = learner.samples();
  StreamNorm &layer = learner.layer;
  const size_t before = allocations;
  const bool isOk = layer.forward(x, y) && layer.backward(x, y, Activation::Tanh) &&
                    layer.setLearningRate(0.5) && layer.step();
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(isOk);
}

TEST(StreamNorm, AMistakeIsRefusedAndCountsNoSample) {
  EXPECT_THAT(StreamNorm::create(0, 4), isRefused("width"));
  EXPECT_THAT(StreamNorm::create(4, 4, {.dtype = DType::BF16}), isRefused("f32 or f64"));
  EXPECT_THAT(StreamNorm::create(4, 4, {.optimizer = Adam{.beta1 = 1}}), isRefused("beta1"));
  for (const Device &device : {Device::cpu(), Device::sim()}) {
    Learner learner{device};
    StreamNorm &layer = learner.layer;
    const Tensor x = learner.samples();
    TensorView readOnly = learner.samples(2), empty = x, invalid = x;
    readOnly.isReadOnly = true;
    empty.data = nullptr;
    invalid.rank = 9;
    EXPECT_THAT(layer.forward(x, x), isRefused("overlaps"));
    EXPECT_THAT(layer.forward(x, readOnly), isRefused("y is 2x37xf32, but must be 37xf32"));
    EXPECT_THAT(layer.forward(readOnly, readOnly), isRefused("y must be writable"));
    EXPECT_THAT(layer.forward(empty, x), isRefused("x has no memory"));
    EXPECT_THAT(layer.forward(invalid, x), isRefused("x is not a valid tensor"));
    EXPECT_THAT(layer.backward(x, learner.samples()), isRefused("needs a forward call"));
    EXPECT_THAT(layer.setLearningRate(-1), isRefused("lr"));
    EXPECT_EQ(must(layer.diagnostics()).seen, 0);
    EXPECT_EQ(layer.device(), device);
  }
}

} // namespace
} // namespace nf::test
