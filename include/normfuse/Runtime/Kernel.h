// A function on a device, called with views of the caller's memory.
#pragma once

#include "normfuse/Runtime/Function.h"

namespace nf {

/// Where the gradient of one parameter goes.
struct Gradient {
  std::string_view parameter;
  TensorView buffer;
  /// Whether it is added to the buffer, which may then have any float type and strides.
  bool isAdded = false;
};
inline Gradient into(std::string_view parameter, const TensorView &total) {
  return {parameter, total, true};
}

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// A forward call with its tape. The call's arguments must stay alive and unchanged.
class Pullback {
public:
  /// Computes only `gradients`. A cotangent is std::nullopt for a result that was not used.
  /// It may be called any number of times.
  Status backward(List<Argument> cotangents, List<Gradient> gradients,
                  Resources resources = {}) const;
  /// Uninitialised memory for every gradient that the tape allows, named by parameter.
  Result<std::vector<NamedTensor>> allocateGradients(List<Argument> cotangents) const;

  /// A value that TapeOptions pinned, as a view of the tape.
  Result<TensorView> pinned(std::string_view name) const;

  /// The forward call's plan.
  const Plan &plan() const { return *plan_; }

private:
  friend class Kernel;
  std::shared_ptr<Function> function_;
  std::shared_ptr<const Plan> plan_;
  std::vector<Argument> arguments_;
  ParameterSet gradients_ = 0;
  Buffer ownedTape_;
  Memory tape_;
};

/// Cheap to copy, and safe to call from several threads at once. Arguments are positional, and
/// those with defaults may be left off the end.
class Kernel {
public:
  /// With `types`, one for each parameter, it refuses tensors of other element types or sizes.
  Kernel(std::shared_ptr<Function> function, Device device, std::vector<ArgumentType> types = {});

  Status call(List<Argument> arguments, List<Argument> results, Resources resources = {}) const;
  /// Also writes a tape for the gradients of the named parameters; by default, of all float
  /// tensors. The tape goes in `resources.tape`, or else in new memory that the pullback owns.
  Result<Pullback> forward(List<Argument> arguments, List<Argument> results,
                           List<std::string_view> differentiable = {},
                           Resources resources = {}) const;

  /// Uninitialised memory for the results, with their names.
  Result<std::vector<NamedTensor>> allocateResults(List<Argument> arguments) const;
  /// Calls, with new memory for the results.
  Result<std::vector<NamedTensor>> run(List<Argument> arguments, Resources resources = {}) const;
  /// Runs nothing, and for a card needs no driver.
  Result<Explanation> explain(List<Argument> arguments,
                              List<std::string_view> differentiable = {}) const;

  Function &function() const { return *function_; }
  const std::shared_ptr<Function> &sharedFunction() const { return function_; }
  const Device &device() const { return device_; }
  /// Fills one argument for each parameter, with the defaults, and checks the kernel's types.
  Status complete(List<Argument> given, std::span<Argument> arguments) const;

private:
  Result<ParameterSet> select(List<std::string_view> names,
                              std::span<const Argument> arguments) const;

  std::shared_ptr<Function> function_;
  Device device_;
  std::shared_ptr<const std::vector<ArgumentType>> types_;
};

} // namespace nf
