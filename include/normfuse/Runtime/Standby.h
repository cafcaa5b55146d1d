// What a guarded function holds its device to, and turns to if that fails. See Module::guarded.
#pragma once

#include "normfuse/Runtime/Function.h"

#include <functional>

namespace nf {

struct Standby {
  /// The elements of each of several tensors, in row-major order.
  using Values = std::vector<std::vector<double>>;

  /// The same function, for the CPU.
  std::shared_ptr<Function> host;
  /// In f64, from host memory: the wanted gradients, or with none the results and updated States.
  std::function<Result<Values>(std::span<const Argument> arguments,
                               std::span<const Argument> cotangents, ParameterSet wanted)>
      reference;
};

} // namespace nf
