// A bounded folder of entries that any number of processes share. Nothing is locked, so no process
// waits for another, and neither a fork nor a kill can leave anything held.
#pragma once

#include "normfuse/Compiler/Cache.h"

#include <functional>
#include <string_view>

namespace nf::cache {

/// A key has any number of entries, told apart by short labels. Whatever goes wrong is a miss.
class Store {
public:
  explicit Store(CacheOptions options) : options_(std::move(options)) {}
  bool isOn() const { return !options_.folder.empty(); }

  /// The contents of a whole entry of `key` whose label `fits`.
  std::optional<std::string> find(std::string_view key,
                                  const std::function<bool(std::string_view label)> &fits) const;
  /// Replaces any entry with this key and label. May evict others.
  bool add(std::string_view key, std::string_view label, std::string_view contents) const;

private:
  CacheOptions options_;
};

} // namespace nf::cache
