// Where the cache is and how large it may grow.
#include "Complaint.h"

#include "normfuse/Compiler/Cache.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/MathExtras.h"

#include <cstdlib>
#include <filesystem>

namespace nf {
namespace {

struct Choice {
  std::optional<CacheOptions> options;
  /// It is never freed, so that a reader needs no lock, which a fork could leave held.
  const Choice *replaced = nullptr;
};
std::atomic<const Choice *> chosen;

/// A set-user-ID program takes no folder of machine code from whoever starts it.
llvm::StringRef variable(const char *name) { return secure_getenv(name); }

std::string folderInEnvironment() {
  if (llvm::StringRef folder = variable("NORMFUSE_CACHE_DIR"); !folder.empty())
    return folder == "off" ? "" : folder.str();
  if (llvm::StringRef caches = variable("XDG_CACHE_HOME"); caches.starts_with("/"))
    return caches.str() + "/normfuse";
  const llvm::StringRef home = variable("HOME");
  return home.starts_with("/") ? home.str() + "/.cache/normfuse" : "";
}

std::optional<uint64_t> parseBytes(llvm::StringRef text) {
  uint64_t count = 0;
  if (text.consumeInteger(10, count))
    return std::nullopt;
  if (text.size() == 3)
    text.consume_back("iB");
  for (uint64_t unit = 1; llvm::StringRef suffix : {"", "K", "M", "G", "T"}) {
    if (text.equals_insensitive(suffix))
      return llvm::SaturatingMultiply(count, unit);
    unit *= 1024;
  }
  return std::nullopt;
}

CacheOptions optionsInEnvironment() {
  CacheOptions options{folderInEnvironment()};
  const llvm::StringRef size = variable("NORMFUSE_CACHE_SIZE");
  static cache::Complaint complain;
  if (std::optional<uint64_t> bytes = parseBytes(size))
    options.limitBytes = *bytes;
  else if (!size.empty())
    complain("NORMFUSE_CACHE_SIZE is '" + size.str() +
             "', not a size such as 500M or 2G; the limit stays at " +
             std::to_string(options.limitBytes >> 20) + "M");
  return options;
}

} // namespace

CacheOptions cacheOptions() {
  const Choice *given = chosen;
  CacheOptions options = given && given->options ? *given->options : optionsInEnvironment();
  std::error_code error; // With one, the path is empty.
  options.folder = options.folder.empty() || options.limitBytes == 0
                       ? ""
                       : std::filesystem::absolute(options.folder, error).string();
  return options;
}

void setCacheOptions(std::optional<CacheOptions> options) {
  auto *choice = new Choice{std::move(options)};
  choice->replaced = chosen.exchange(choice);
}

} // namespace nf
