// One signature as C sees it. All its text is ASCII that this program chose.
#pragma once

#include "normfuse/normfuse.h"

namespace nf::tool {

struct CParameter {
  std::string type; ///< Ends in a space or a star.
  std::string name;
  std::string note;
};

struct CSignature {
  std::vector<CParameter> inputs;     ///< The open sizes, then the tensors and run-time scalars.
  std::vector<std::string> arguments; ///< An `nf_argument` in terms of those, by parameter.
  std::vector<std::string> constants; ///< Such as `groups = 32`.
  std::vector<CParameter> results;
  /// By result and by parameter, with nothing where no gradient flows. Empty with no backward pass.
  std::vector<std::optional<CParameter>> cotangents, gradients;
  ParameterSet differentiable = 0;

  static Result<CSignature> of(const Module &module, const std::string &function,
                               List<std::string> types, const BuildOptions &options);
};

} // namespace nf::tool
