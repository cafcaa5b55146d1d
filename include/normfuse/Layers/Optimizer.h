// SGD, Adam and AdamW, as PyTorch has them: one kernel for each tensor, recorded on a tape.
#pragma once

#include "normfuse/IO/Safetensors.h"
#include "normfuse/Runtime/Tape.h"

#include <limits>

namespace nf {

struct SGD {
  double lr = 1e-3, momentum = 0;
  bool nesterov = false;
  double weightDecay = 0;
};

struct Adam {
  double lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8;
  double weightDecay = 0; ///< Is added to the gradient.
};

struct AdamW {
  double lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8;
  double weightDecay = 0.01; ///< Shrinks the weight itself.
};

struct Clamps {
  double maxStep = std::numeric_limits<double>::infinity(); ///< Of each change.
  double maxWeight = 1e6;
};

/// An element whose gradient is not finite keeps its value and its moments. The optimizer owns the
/// moments, so it must outlive the entries that it records.
class Optimizer {
public:
  using Rule = std::variant<SGD, Adam, AdamW>;

  /// A tensor on the device, which the caller owns.
  struct Weight {
    std::string name;
    TensorView tensor;
    bool decays = true;
  };

  static Result<Optimizer> create(const Rule &rule, std::vector<Weight> weights,
                                  const Device &device, const Clamps &clamps = {});
  Optimizer(Optimizer &&) = default;
  Optimizer &operator=(Optimizer &&) = default;

  /// Records an update of each weight that has a gradient on `tape`. Every submit is one more step.
  void step(Tape &tape) const;

  /// These hold from the next submit on, and compile nothing. Gradients are multiplied by `scale`.
  Status setLearningRate(double lr);
  void setGradientScale(double scale) { scale_.set(scale); }

  /// The moments and the step counts on the device, named as `adam.first.NAME`, for a checkpoint.
  /// The step counts are f32, and stop at 2^24.
  const std::vector<io::NamedView> &state() const { return state_; }
  /// Clears them, after the work on `stream`.
  Status reset(Stream stream = nullptr) const;

private:
  struct Slot {
    Weight weight;
    std::vector<Tensor> moments;
  };

  Optimizer(const Rule &rule, Device device, const Clamps &clamps)
      : rule_(rule), device_(std::move(device)), clamps_(clamps) {}
  Status allocate(std::vector<Weight> weights);
  /// Of these slots; a view of one has no axes.
  TensorView clocks(size_t first, std::optional<size_t> count = std::nullopt) const;
  void update(Tape &tape, size_t index, const Variable &gradient) const;

  Rule rule_;
  Device device_;
  Clamps clamps_;
  Scalar lr_{0.0}, scale_{1.0};
  std::vector<Slot> slots_;
  Tensor clocks_;
  std::vector<io::NamedView> state_;
};

} // namespace nf
