// The disk cache, in which compiled programs outlive their process. See docs/cache.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace nf {

struct CacheOptions {
  std::string folder; ///< Empty for no cache.
  uint64_t limitBytes = uint64_t{1} << 30;
  bool holdsPrograms = true; ///< Without, it holds only tuned schedules.
};

/// What a module that is parsed now would use. The folder is absolute or empty.
CacheOptions cacheOptions();
/// For the modules that are parsed from now on. With nothing, the environment decides again.
void setCacheOptions(std::optional<CacheOptions> options);

/// Counts of programs, for the whole process.
struct CacheStats {
  uint64_t hits = 0;
  uint64_t writes = 0;
};
CacheStats cacheStats();

} // namespace nf
