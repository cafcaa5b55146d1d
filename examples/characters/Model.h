// A decoder-only transformer over characters.
#pragma once

#include "normfuse/Layers/Optimizer.h"
#include "normfuse/normfuse.h"

namespace characters {

struct Shape {
  int64_t layers = 2, width = 64, heads = 4, context = 64;
};

class Model {
public:
  static nf::Result<Model> create(const Shape &shape, int64_t letters, const nf::Device &device,
                                  uint64_t seed);

  const Shape &shape() const { return shape_; }
  const nf::Device &device() const { return device_; }
  const std::vector<nf::Optimizer::Weight> &weights() const { return weights_; }

  /// Records the mean loss of guessing `labels` from `tokens`, both of [batch, length].
  nf::Variable loss(nf::Tape &tape, const nf::TensorView &tokens, const nf::TensorView &labels,
                    double dropout, const nf::Scalar &seed) const;

  /// Room for the keys and the values of each layer.
  nf::Result<std::vector<nf::Tensor>> allocateCaches() const;
  /// Records the logits of what follows `token`, of [1, 1], and appends to the caches.
  nf::Variable next(nf::Tape &tape, const nf::TensorView &token, int64_t position,
                    const std::vector<nf::Tensor> &caches) const;

private:
  struct Layer {
    nf::Tensor gamma, beta, attention, up, upBias, down, downBias;
  };

  Model(const Shape &shape, nf::Device device, nf::Module module)
      : shape_(shape), device_(std::move(device)), module_(std::move(module)) {}
  nf::Result<nf::Kernel> kernel(std::string_view name) const {
    return module_.kernel(name, device_);
  }

  Shape shape_;
  nf::Device device_;
  nf::Module module_;
  nf::Tensor letters_, positions_, gamma_, beta_, head_;
  std::vector<Layer> layers_;
  std::vector<nf::Optimizer::Weight> weights_;
};

} // namespace characters
