// A bounded folder of entries that any number of processes share. Nothing is locked, so no process
// waits for another, and neither a fork nor a kill can leave anything held.
#pragma once

#include "normfuse/Compiler/Cache.h"

#include <functional>
#include <string_view>
#include <vector>

namespace nf::cache {

/// A key has any number of entries, told apart by short labels. Whatever goes wrong is a miss.
class Store {
public:
  explicit Store(CacheOptions options) : options_(std::move(options)) {}
  bool isOn() const { return !options_.folder.empty(); }
  const std::string &folder() const { return options_.folder; }

  /// The contents of a whole entry of `key` whose label `fits`.
  std::optional<std::string> find(std::string_view key,
                                  const std::function<bool(std::string_view label)> &fits) const;
  /// Those of every such entry, in an order that only the labels decide.
  std::vector<std::string> findAll(std::string_view key,
                                   const std::function<bool(std::string_view label)> &fits) const;
  /// Replaces any entry with this key and label. May evict others.
  bool add(std::string_view key, std::string_view label, std::string_view contents) const;
  /// The entry with this label, or else all of the key's. Counts them, or fails with nothing.
  std::optional<size_t> remove(std::string_view key,
                               std::optional<std::string_view> label = std::nullopt) const;

private:
  CacheOptions options_;
};

} // namespace nf::cache
