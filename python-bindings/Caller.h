// Calls a function on Python's tensors, forward and backward.
#pragma once

#include "Binder.h"
#include "CacheRows.h"
#include "Library.h"

#include <functional>

namespace nf::python {

/// What the backward calls need to know of a forward call. It holds no Python object.
struct Record {
  std::shared_ptr<Function> function;
  std::shared_ptr<const Plan> plan;
  const Library *library;
  Place place;
  ParameterSet gradients;
  /// By parameter. A plan serves every value of a float or a seed, so it does not know these.
  std::vector<std::pair<double, int64_t>> numbers;
  /// A tape that is too small to be worth a tensor.
  Buffer smallTape;
  /// One for each of the plan's appends.
  std::vector<std::shared_ptr<const CacheRows>> cacheRows;

  /// The arguments that are saved, in order. Any other tape than a small one follows them.
  ParameterSet keptTensors() const;
  /// Fills in `found` by parameter. `into` is empty, or has a buffer or None for each parameter.
  void backward(Objects saved, Objects cotangents, Objects into, std::span<nb::object> found) const;
  /// A copy of a value that was pinned.
  nb::object pinned(Objects saved, const std::string &name) const;
};

struct Recorded {
  nb::object results;
  nb::tuple saved;
  Record record;
};

class Caller {
public:
  /// With no device, a call runs where its tensors are. `cuda` stands for any card.
  Caller(std::shared_ptr<Function> function, const std::optional<std::string> &device);

  /// The whole of `kernel(...)`; `self` is that kernel.
  nb::object call(nb::handle self, nb::handle positional, nb::handle keywords) const;
  /// One object for each parameter, which is what the functions below take.
  nb::tuple bind(const nb::tuple &positional, const nb::dict &keywords) const;

  /// The arguments that can have a gradient.
  ParameterSet differentiable(Objects arguments) const;
  Recorded forward(Objects arguments, ParameterSet gradients) const;
  /// Writes the tape into a tensor of the caller's, and gives the results.
  nb::object forwardOnto(Objects arguments, ParameterSet gradients, nb::handle tape) const;
  /// The record that forward() would give, with no tape. Its tensors may be Placeholders.
  Record prepare(Objects arguments, ParameterSet gradients) const;
  Explanation explain(Objects arguments, ParameterSet gradients) const;
  /// Lends `use` the call's values and its device, once the library's stream is idle.
  void lend(Objects arguments,
            const std::function<void(std::span<const Argument>, const Device &)> &use) const;

  const Function &function() const { return *function_; }
  const Binder &binder() const { return binder_; }

private:
  friend class Invocation;

  std::shared_ptr<Function> function_;
  std::optional<Device> device_;
  bool takesAnyCard_;
  Binder binder_;
};

} // namespace nf::python
