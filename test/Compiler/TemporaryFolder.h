// A private folder that goes with its test.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <set>

namespace nf::test {

namespace fs = std::filesystem;

struct TemporaryFolder {
  TemporaryFolder() {
    std::string pattern = fs::temp_directory_path() / "normfuse-XXXXXX";
    if (!mkdtemp(pattern.data()))
      throw std::runtime_error("cannot make " + pattern);
    path = pattern;
  }
  TemporaryFolder(const TemporaryFolder &) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  /// The entries of the caches below it.
  std::set<fs::path> entries() const {
    std::set<fs::path> found;
    for (const fs::path &file : fs::recursive_directory_iterator(path))
      if (file.extension() == ".nfc")
        found.insert(file);
    return found;
  }

  fs::path path;
};

} // namespace nf::test
