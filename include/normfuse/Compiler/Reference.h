// A call and its gradients in f64, by the interpreter. No MLIR is visible here.
#pragma once

#include "normfuse/Frontend/Source.h"
#include "normfuse/Reference/Interpreter.h"
#include "normfuse/Runtime/TensorView.h"

namespace nf {

struct ReferenceValues {
  /// Then the new value of each State that the function updates; the arguments stay as they are.
  std::vector<ReferenceTensor> results;
  /// One for each wanted parameter, in the parameters' order.
  std::vector<ReferenceTensor> gradients;
  bool hasF32Products = false;
};

/// `arguments` has one value for each parameter, and `cotangents` one for each result, None where
/// no gradient arrives; it may be empty if nothing is wanted. Tensors are in host memory.
Result<ReferenceValues> evaluateReference(const Source &source, std::string_view function,
                                          std::span<const Argument> arguments,
                                          std::span<const Argument> cotangents,
                                          ParameterSet wanted);

} // namespace nf
