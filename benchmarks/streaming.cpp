// Times a sample's forward and backward through nf::StreamNorm beside plain loops; prints Markdown.
#include "plain_stream.h"

#include "normfuse/Layers/StreamNorm.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>

namespace {

constexpr int kWidth = 1024, kWindow = 1000, kInputs = 8, kSamples = 200, kRounds = 200;

struct Contender {
  const char *name;
  std::function<nf::Status(const float *x, float *y, const float *dy, float *dx)> sample;
  std::vector<float> y = std::vector<float>(kWidth), dx = y;
  std::vector<double> microseconds;
};

bool isClose(const std::vector<float> &found, const std::vector<float> &expected) {
  return std::ranges::equal(found, expected,
                            [](float a, float b) { return std::abs(a - b) < 1e-3; });
}

nf::Status run() {
  std::vector<float> inputs(kInputs * kWidth);
  std::mt19937 random(0);
  std::ranges::generate(inputs, [&] { return std::normal_distribution<float>()(random); });
  auto input = [&](int index) { return &inputs[index % kInputs * kWidth]; };
  auto view = [](auto *data) { return nf::TensorView(data, nf::DType::F32, {kWidth}); };

  NF_ASSIGN(layer, nf::StreamNorm::create(kWidth, kWindow));
  auto loop = [](auto sample) {
    return [sample, state = PlainStream{kWidth, kWindow}](auto... tensors) mutable {
      sample(state, tensors...);
      return nf::Status();
    };
  };
  Contender contenders[] = {{"`nf::StreamNorm`",
                             [&](const float *x, float *y, const float *dy, float *dx) {
                               NF_TRY(layer.forward(view(x), view(y)));
                               return layer.backward(view(dy), view(dx));
                             }},
                            {"a loop, `-O3 -march=native`", loop(plainSample)},
                            {"the same with `-fno-math-errno`", loop(vectorSample)}};

  for (int round = 0; round < kRounds; ++round)
    for (Contender &each : contenders) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < kSamples; ++i)
        NF_TRY(each.sample(input(i), each.y.data(), input(i + 1), each.dx.data()));
      const std::chrono::duration<double, std::micro> time =
          std::chrono::steady_clock::now() - start;
      each.microseconds.push_back(time.count() / kSamples);
      if (!isClose(each.y, contenders[0].y) || !isClose(each.dx, contenders[0].dx))
        return {nf::StatusCode::Internal, std::string(each.name) + " differs from the layer"};
    }

  std::printf("| From C++, width %d | µs a sample | The layer's share |\n|---|---|---|\n", kWidth);
  for (Contender &each : contenders) {
    std::ranges::sort(each.microseconds);
    const double median = each.microseconds[kRounds / 2];
    std::printf("| %s | %.2f | %.2f |\n", each.name, median,
                contenders[0].microseconds[kRounds / 2] / median);
  }
  return {};
}

} // namespace

int main() {
  const nf::Status status = run();
  if (!status)
    std::fprintf(stderr, "%s\n", status.message().c_str());
  return status ? 0 : 1;
}
