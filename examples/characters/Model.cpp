#include "Model.h"

#include "Random.h"

namespace characters {
namespace {

constexpr const char *kSource = R"(
def embed(tokens: Int[B, T], letters: Tensor[V, D], positions: Tensor[S, D], start: Index):
    return letters[tokens] + positions[start : start + T]


def project(x: Tensor[B, T, D], gamma: Tensor[D], beta: Tensor[D], w: Tensor[4, D, D], heads: int):
    unit = layer_norm(x, gamma, beta)
    parts = ()
    for i in range(3):
        parts += (transpose(reshape(unit @ w[i], (B, T, heads, D // heads)), (0, 2, 1, 3)),)
    return parts


def finish(
    x: Tensor[B, T, D], mixed: Tensor[B, H, T, E], gamma: Tensor[D], beta: Tensor[D], out: Tensor[D, D],
    up: Tensor[D, F], up_bias: Tensor[F], down: Tensor[F, D], down_bias: Tensor[D], p: float, seed: Seed,
):
    h = x + dropout(reshape(transpose(mixed, (0, 2, 1, 3)), (B, T, D)) @ out, p, seed)
    hidden = gelu(layer_norm(h, gamma, beta) @ up + up_bias, "tanh")
    return h + dropout(hidden @ down + down_bias, p, seed + 1)


def layer(
    x: Tensor[B, T, D], gamma: Tensor[2, D], beta: Tensor[2, D], w: Tensor[4, D, D],
    up: Tensor[D, F], up_bias: Tensor[F], down: Tensor[F, D], down_bias: Tensor[D],
    heads: int, p: float, seed: Seed, depth: Seed,
):
    q, k, v = project(x, gamma[0], beta[0], w, heads)
    mixed = attention(q, k, v, causal=True)
    return finish(x, mixed, gamma[1], beta[1], w[3], up, up_bias, down, down_bias, p, seed + 2 * depth)


def decode(
    x: Tensor[B, T, D], gamma: Tensor[2, D], beta: Tensor[2, D], w: Tensor[4, D, D],
    up: Tensor[D, F], up_bias: Tensor[F], down: Tensor[F, D], down_bias: Tensor[D],
    heads: int, keys: Cache[B, heads, S, D // heads], values: Cache[B, heads, S, D // heads], at: Index,
):
    q, k, v = project(x, gamma[0], beta[0], w, heads)
    keys[:, :, at : at + T] = k
    values[:, :, at : at + T] = v
    mixed = attention(q, keys[:, :, : at + T], values[:, :, : at + T], causal=True)
    return finish(x, mixed, gamma[1], beta[1], w[3], up, up_bias, down, down_bias, 0.0, 0)


def logits(x: Tensor[B, T, D], gamma: Tensor[D], beta: Tensor[D], head: Tensor[D, V]):
    return layer_norm(x, gamma, beta) @ head


def loss(x: Tensor[B, T, D], gamma: Tensor[D], beta: Tensor[D], head: Tensor[D, V], labels: Int[B, T]):
    return mean(cross_entropy(logits(x, gamma, beta, head), labels))
)";

enum class Start : uint8_t { Zeros, Ones, Noise };

} // namespace

nf::Result<Model> Model::create(const Shape &shape, int64_t letters, const nf::Device &device,
                                uint64_t seed) {
  NF_ASSIGN(module, nf::Module::parse(kSource, "characters.fuse"));
  Model model(shape, device, module);
  uint64_t counter = 0;
  auto add = [&](nf::Tensor &tensor, const std::string &name, std::initializer_list<int64_t> sizes,
                 Start start) -> nf::Status {
    NF_ASSIGN(host, nf::Tensor::allocate(nf::Device::cpu(),
                                         {static_cast<float *>(nullptr), nf::DType::F32, sizes}));
    for (float &value : std::span(static_cast<float *>(host.data), host.elementCount()))
      value = start == Start::Noise ? static_cast<float>(randomFraction(~seed, counter++) - 0.5) / 8
                                    : static_cast<float>(start == Start::Ones);
    NF_ASSIGN(uploaded, nf::Tensor::upload(device, host));
    tensor = uploaded;
    model.weights_.push_back({name, tensor, /*decays=*/start == Start::Noise});
    return {};
  };

  const int64_t width = shape.width, hidden = 4 * width;
  NF_TRY(add(model.letters_, "letters", {letters, width}, Start::Noise));
  NF_TRY(add(model.positions_, "positions", {shape.context, width}, Start::Noise));
  for (int64_t depth = 0; depth < shape.layers; ++depth) {
    Layer &layer = model.layers_.emplace_back();
    const std::string stem = "layers." + std::to_string(depth) + ".";
    NF_TRY(add(layer.gamma, stem + "gamma", {2, width}, Start::Ones));
    NF_TRY(add(layer.beta, stem + "beta", {2, width}, Start::Zeros));
    NF_TRY(add(layer.attention, stem + "attention", {4, width, width}, Start::Noise));
    NF_TRY(add(layer.up, stem + "up", {width, hidden}, Start::Noise));
    NF_TRY(add(layer.upBias, stem + "up_bias", {hidden}, Start::Zeros));
    NF_TRY(add(layer.down, stem + "down", {hidden, width}, Start::Noise));
    NF_TRY(add(layer.downBias, stem + "down_bias", {width}, Start::Zeros));
  }
  NF_TRY(add(model.gamma_, "gamma", {width}, Start::Ones));
  NF_TRY(add(model.beta_, "beta", {width}, Start::Zeros));
  NF_TRY(add(model.head_, "head", {width, letters}, Start::Noise));
  return model;
}

nf::Variable Model::loss(nf::Tape &tape, const nf::TensorView &tokens, const nf::TensorView &labels,
                         double dropout, const nf::Scalar &seed) const {
  for (const nf::Optimizer::Weight &weight : weights_)
    tape.parameter(weight.tensor);
  nf::Variable x = tape.call(kernel("embed"), tokens, letters_, positions_, 0);
  for (int64_t depth = 0; const Layer &layer : layers_)
    x = tape.call(kernel("layer"), x, layer.gamma, layer.beta, layer.attention, layer.up,
                  layer.upBias, layer.down, layer.downBias, shape_.heads, dropout, seed, depth++);
  return tape.call(kernel("loss"), x, gamma_, beta_, head_, labels);
}

nf::Result<std::vector<nf::Tensor>> Model::allocateCaches() const {
  const nf::TensorView like(static_cast<float *>(nullptr), nf::DType::F32,
                            {1, shape_.heads, shape_.context, shape_.width / shape_.heads});
  std::vector<nf::Tensor> caches;
  while (caches.size() < 2 * layers_.size()) {
    NF_ASSIGN(cache, nf::Tensor::allocate(device_, like));
    caches.push_back(cache);
  }
  return caches;
}

nf::Variable Model::next(nf::Tape &tape, const nf::TensorView &token, int64_t position,
                         const std::vector<nf::Tensor> &caches) const {
  nf::Variable x = tape.call(kernel("embed"), token, letters_, positions_, position);
  for (size_t depth = 0; depth < layers_.size(); ++depth) {
    const Layer &layer = layers_[depth];
    x = tape.call(kernel("decode"), x, layer.gamma, layer.beta, layer.attention, layer.up,
                  layer.upBias, layer.down, layer.downBias, shape_.heads, caches[2 * depth],
                  caches[2 * depth + 1], position);
  }
  return tape.call(kernel("logits"), x, gamma_, beta_, head_);
}

} // namespace characters
