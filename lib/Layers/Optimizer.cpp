#include "normfuse/Layers/Optimizer.h"

#include "KernelTexts.h"
#include "Rules.h"

#include "normfuse/Compiler/Module.h"

#include <cmath>

namespace nf {
namespace {

/// Each clock is aligned alike, so that one program reads them all.
constexpr int64_t kClockStride = kAlignment / sizeof(float);
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Result<Kernel> kernelFor(std::string_view name, const Device &device) {
  // Never destroyed, so that it can be used while the process exits.
  static const auto *module = new Result(Module::parse(kOptimizersText, "optimizers.fuse"));
  return *module ? (*module)->kernel(name, device) : module->status();
}

Status checkRange(const char *name, double value, double limit = kInfinity) {
  if (value >= 0 && value < limit)
    return {};
  return invalidArgument(std::string(name) + " must be at least 0 and " +
                         (limit == kInfinity ? "finite" : "below 1") + ", not " +
                         std::to_string(value));
}

template <typename Rule>
Status checkRule(const Rule &rule) {
  NF_TRY(checkRange("lr", rule.lr));
  NF_TRY(checkRange("weightDecay", rule.weightDecay));
  if constexpr (std::is_same_v<Rule, SGD>) {
    return checkRange("momentum", rule.momentum);
  } else {
    NF_TRY(checkRange("beta1", rule.beta1, 1));
    NF_TRY(checkRange("beta2", rule.beta2, 1));
    return checkRange("eps", rule.eps);
  }
}

} // namespace

Status layers::checkOptions(const Optimizer::Rule &rule, const Clamps &clamps) {
  NF_TRY(std::visit([](const auto &options) { return checkRule(options); }, rule));
  if (!(clamps.maxStep >= 0 && clamps.maxWeight >= 0))
    return invalidArgument("maxStep and maxWeight must be at least 0");
  return {};
}

std::vector<std::string> layers::momentNames(const Optimizer::Rule &rule) {
  const auto *sgd = std::get_if<SGD>(&rule);
  if (!sgd)
    return {"adam.first.", "adam.second."};
  return sgd->momentum != 0 ? std::vector<std::string>{"sgd.velocity."}
                            : std::vector<std::string>();
}

Result<Optimizer> Optimizer::create(const Rule &rule, std::vector<Weight> weights,
                                    const Device &device, const Clamps &clamps) {
  NF_TRY(layers::checkOptions(rule, clamps));
  Optimizer optimizer(rule, device, clamps);
  NF_TRY(optimizer.setLearningRate(std::visit([](const auto &given) { return given.lr; }, rule)));
  NF_TRY(optimizer.allocate(std::move(weights)));
  NF_TRY(optimizer.reset());
  NF_TRY(device.synchronize());
  return optimizer;
}

Status Optimizer::allocate(std::vector<Weight> weights) {
  const TensorView allClocks(static_cast<void *>(nullptr), DType::F32,
                             {std::ssize(weights) * kClockStride});
  NF_ASSIGN(memory, Tensor::allocate(device_, allClocks));
  clocks_ = memory;
  for (Weight &weight : weights) {
    if (!weight.tensor.extent())
      return invalidArgument(weight.name + " is not a valid tensor");
    for (const Slot &other : slots_)
      if (other.weight.name == weight.name ||
          (other.weight.tensor.data == weight.tensor.data && weight.tensor.elementCount() != 0))
        return invalidArgument(other.weight.name + " and " + weight.name +
                               " must have different names and different memory");
    TensorView like = denseLike(weight.tensor);
    like.dtype = like.dtype == DType::F64 ? DType::F64 : DType::F32;
    Slot &slot = slots_.emplace_back(Slot{std::move(weight)});
    for (const std::string &prefix : layers::momentNames(rule_)) {
      NF_ASSIGN(moment, Tensor::allocate(device_, like));
      state_.push_back({prefix + slot.weight.name, slot.moments.emplace_back(moment)});
    }
    if (!std::holds_alternative<SGD>(rule_))
      state_.push_back({"adam.steps." + slot.weight.name, clocks(slots_.size() - 1)});
  }
  return {};
}

TensorView Optimizer::clocks(size_t first, std::optional<size_t> count) const {
  float *data = static_cast<float *>(clocks_.data) + first * kClockStride;
  if (!count)
    return {data, DType::F32, std::span<const int64_t>()};
  return {data, DType::F32, {static_cast<int64_t>(*count)}, {kClockStride}};
}

Status Optimizer::setLearningRate(double lr) {
  NF_TRY(checkRange("lr", lr));
  lr_.set(lr);
  return {};
}

Status Optimizer::reset(Stream stream) const {
  Tape tape(device_);
  tape.zero(clocks_);
  for (const Slot &slot : slots_)
    for (const Tensor &moment : slot.moments)
      tape.zero(moment);
  return tape.submit(stream);
}

void Optimizer::step(Tape &tape) const {
  std::vector<Variable> gradients;
  size_t reached = 0;
  for (const Slot &slot : slots_) {
    if (!tape.isParameter(slot.weight.tensor))
      return tape.fail(invalidArgument("the optimizer's " + slot.weight.name +
                                       " is not a parameter of the tape"));
    reached += gradients.emplace_back(tape.gradient(slot.weight.tensor)).isTensor() ? 1 : 0;
  }
  if (reached == 0)
    return tape.fail(invalidArgument("none of the optimizer's weights has a gradient yet"));

  // As in PyTorch, a weight with no gradient does not count the step. Neighbours share a launch.
  for (size_t first = 0, end = 0; first < slots_.size(); first = end + 1) {
    for (end = first; end < slots_.size() && gradients[end].isTensor();)
      ++end;
    if (end > first && !std::holds_alternative<SGD>(rule_))
      tape.call(kernelFor("tick", device_), clocks(first, end - first));
    for (size_t index = first; index < end; ++index)
      update(tape, index, gradients[index]);
  }
}

void Optimizer::update(Tape &tape, size_t index, const Variable &gradient) const {
  const Slot &slot = slots_[index];
  auto record = [&]<typename Options>(const Options &rule) {
    const double decay = slot.weight.decays ? rule.weightDecay : 0;
    if constexpr (std::is_same_v<Options, SGD>)
      tape.call(kernelFor("sgd", device_), slot.weight.tensor, gradient,
                slot.moments.empty() ? Argument() : slot.moments[0], lr_, scale_, decay,
                clamps_.maxStep, clamps_.maxWeight, rule.momentum, rule.nesterov);
    else
      tape.call(kernelFor("adam", device_), slot.weight.tensor, gradient, slot.moments[0],
                slot.moments[1], lr_, scale_, decay, clamps_.maxStep, clamps_.maxWeight,
                1 - rule.beta1, 1 - rule.beta2, -std::log(rule.beta1), -std::log(rule.beta2),
                rule.eps, std::is_same_v<Options, AdamW>, clocks(index), 0.0);
  };
  std::visit(record, rule_);
}

} // namespace nf
