// Fits a norm and a dense layer to a target, on a tape that is recorded once.
#include "normfuse/Layers/Optimizer.h"
#include "normfuse/normfuse.h"

#include <cstdio>

static nf::Status run(const nf::Device &device) {
  auto upload = [&](const std::vector<float> &values, std::initializer_list<int64_t> sizes) {
    return nf::Tensor::upload(device, {values.data(), nf::DType::F32, sizes});
  };
  NF_ASSIGN(x, upload({1, 0, 0, 1}, {2, 2}));
  NF_ASSIGN(target, upload({3, 1, 2, 4}, {2, 2}));
  NF_ASSIGN(g, upload({1, 1}, {2}));
  NF_ASSIGN(w, upload({1, 1, 1, 1}, {2, 2}));
  NF_ASSIGN(b, upload({0, 0}, {2}));
  NF_ASSIGN(losses, nf::Module::parse(R"(
def squares(y: Tensor[N, D], target: Tensor[N, D]):
    return mean((y - target) ** 2)
)"));
  NF_ASSIGN(squares, losses.kernel("squares", device));

  nf::Tape tape(device);
  for (const nf::Tensor &weight : {g, w, b})
    tape.parameter(weight);
  nf::Variable loss = tape.call(squares, tape.matMulBiasRelu(tape.rmsNorm(x, g), w, b), target);
  tape.backward(loss);

  NF_ASSIGN(optimizer, nf::Optimizer::create(nf::SGD{.lr = 0.05, .momentum = 0.5},
                                             {{"g", g}, {"w", w}, {"b", b}}, device));
  optimizer.step(tape);
  for (int step = 0; step < 100; ++step)
    NF_TRY(tape.submit());

  NF_ASSIGN(last, tape.item(loss));
  std::printf("loss %.4f\n", last);
  return {};
}

int main(int count, char **words) {
  const nf::Result<nf::Device> device = nf::Device::parse(count > 1 ? words[1] : "cpu");
  const nf::Status status = device ? run(*device) : device.status();
  if (!status)
    std::fprintf(stderr, "%s\n", status.message().c_str());
  return status ? 0 : 1;
}
