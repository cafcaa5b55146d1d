// From the words of a command line to types and data.
#pragma once

#include "Command.h"

namespace nf::tool {

/// The call's arguments as Module takes them, with each file replaced by its type.
Result<std::vector<std::string>> typesOf(const Module &module, const CallText &call);

/// Values that own their memory.
struct Values {
  std::vector<Argument> arguments;
  std::vector<Tensor> owners;

  void add(const Tensor &tensor) {
    arguments.emplace_back(tensor);
    owners.push_back(tensor);
  }
  /// The same values on another device; on one that uses host memory, the same memory.
  Result<Values> on(const Device &device) const;
};

/// One value for each parameter, in aligned host memory.
Result<Values> loadArguments(const Module &module, const CallText &call, uint64_t seed);

/// Fills each Int argument that came from no file with indices from all of its range.
void drawIndices(const Plan &plan, std::span<const Parameter> parameters, const CallText &call,
                 const Values &values, uint64_t seed);

/// A file's tensor, or random data of a type.
Result<Tensor> loadTensor(const Assignment &given, uint64_t seed);

/// Standard normal values, or fair coins for a mask or integers, that depend on the name and the
/// seed alone.
Result<Tensor> randomTensor(const TensorView &like, llvm::StringRef name, uint64_t seed);

} // namespace nf::tool
