// Files that only this user or root can have written. Each is checked after it is opened and then
// reached through its descriptor, so that nothing can be swapped in between.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace nf::cache {

/// An open file or folder, or none. Whatever is asked of none fails.
class Handle {
public:
  Handle() = default;
  Handle(Handle &&other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~Handle();

  /// Follows symbolic links. A folder that others can write is refused, with a warning.
  static Handle root(const std::string &path, bool create);
  /// These two follow no link. `flags` are those of open().
  Handle folder(const std::string &name, bool create = false) const;
  Handle file(const std::string &name, int flags) const;

  explicit operator bool() const { return descriptor_ >= 0; }

  // Of a folder.
  std::vector<std::string> names() const;
  /// Nothing for anything but a plain file.
  std::optional<struct stat> statusOf(const std::string &name) const;
  bool rename(const std::string &from, const std::string &to) const;
  /// Whether the file is gone.
  bool remove(const std::string &name) const;

  // Of a file.
  uint64_t size() const;
  /// Exactly `count` bytes, or nothing.
  std::optional<std::string> read(uint64_t offset, uint64_t count) const;
  bool append(std::string_view bytes) const;
  bool resize(uint64_t size) const;
  void touch() const;

private:
  explicit Handle(int descriptor) : descriptor_(descriptor) {}
  Handle ifTrusted(mode_t type) &&;

  int descriptor_ = -1;
};

} // namespace nf::cache
