// Gathers a command line's signatures, for all its targets and processors, in one bundle.
#pragma once

#include "normfuse/normfuse.h"

namespace nf::tool {

class Bundler {
public:
  explicit Bundler(Module module) : module_(std::move(module)) {}

  /// Adds `function` to the entry `name`, once for each of `builds`.
  Status add(const std::string &name, const std::string &function, List<std::string> types,
             List<BuildOptions> builds);
  const Bundle &bundle() const { return bundle_; }

private:
  Module module_;
  Bundle bundle_;
  std::map<std::string, std::string> functions_; ///< By entry.
};

} // namespace nf::tool
