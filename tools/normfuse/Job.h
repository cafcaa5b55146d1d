// One call with all of its memory, ready to be run any number of times.
#pragma once

#include "Arguments.h"

namespace nf::tool {

class Job {
public:
  /// Loads the arguments and allocates the results. For a target that is not the device's own,
  /// the programs are compiled ahead of time; otherwise by the JIT.
  static Result<Job> create(const Module &module, const CallText &call, const Device &device,
                            const BuildOptions &options, uint64_t seed);

  /// Readies the backward pass for the given gradients of results.
  Status differentiate(std::span<const Assignment> cotangents);
  /// The same with a random gradient for each result that can have one, if any can.
  Status differentiateAtRandom();
  bool hasBackward() const { return !gradients_.empty(); }

  /// Neither waits for a card.
  Status forward() const;
  Status forwardAndBackward() const;

  /// Gives each State its first value again, and the gradient of each Cache zeros.
  Status resetStates();

  /// The results, the updated states as `state.NAME`, and the gradients as `grad.NAME`, in host
  /// memory.
  Result<std::vector<NamedTensor>> outputs() const;

  const Kernel &kernel() const { return kernel_; }
  /// In host memory, with the states as they were at first.
  const std::vector<Argument> &arguments() const { return hostArguments_.arguments; }
  const std::vector<Argument> &argumentsOnDevice() const { return arguments_.arguments; }
  const std::vector<Argument> &cotangents() const { return hostCotangents_.arguments; }
  const std::vector<NamedTensor> &results() const { return results_; }
  const std::vector<NamedTensor> &gradients() const { return gradients_; }
  Result<Explanation> explain() const;

private:
  explicit Job(Kernel kernel) : kernel_(std::move(kernel)) {}
  Result<Pullback> runForward(const Buffer &tape) const;
  Status allocateBackward();
  bool isOfCache(const NamedTensor &gradient) const;
  std::vector<std::string_view> differentiable() const {
    return {differentiable_.begin(), differentiable_.end()};
  }

  Kernel kernel_;
  std::vector<std::string> differentiable_;
  uint64_t seed_ = 0;
  Values hostArguments_, hostCotangents_;
  Values arguments_, cotangents_;
  std::vector<NamedTensor> results_, gradients_;
  std::vector<Argument> resultViews_;
  std::vector<bool> isDifferentiable_; ///< By result.
  std::map<size_t, Tensor> states_;    ///< Those that are updated, by parameter.
  Buffer tape_;
};

} // namespace nf::tool
