// Compiled programs in a versioned file, which the runtime loads and runs with no LLVM.
#pragma once

#include "normfuse/Runtime/Kernel.h"

namespace nf {

struct Bundle {
  /// The one that is written. Every earlier one is read too.
  static constexpr uint32_t kVersion = 2;

  struct Entry {
    std::string name;
    std::vector<Parameter> parameters;
    /// A call gets the first that fits, of those with the best vectors that the CPU has.
    std::vector<Variant> variants;
  };
  std::vector<Entry> entries;

  std::string serialize() const;
  /// `name` is for messages. A bundle holds machine code: load only those that you trust.
  static Result<Bundle> deserialize(std::string_view bytes, const std::string &name = "bundle");
  /// Replaces the file in one step, or not at all.
  Status save(const std::string &path) const;
  static Result<Bundle> load(const std::string &path);

  /// Each of these has its own copy of the programs, and outlives the bundle.
  Result<std::shared_ptr<Function>> function(std::string_view name) const;
  Result<Kernel> kernel(std::string_view name, Device device = Device::cpu()) const;
};

} // namespace nf
