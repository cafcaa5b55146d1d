// Notices when an append overwrites rows of a Cache that a pullback has yet to read.
#pragma once

#include <cstdint>
#include <map>

namespace nf::python {

/// The rows up to `end` of the Cache at an address, for as long as this lives. The GIL guards all.
class CacheRows {
public:
  CacheRows(const void *cache, int64_t end) : entry_(watched().emplace(Key(cache, end), this)) {}
  CacheRows(const CacheRows &) = delete;
  CacheRows &operator=(const CacheRows &) = delete;
  ~CacheRows() {
    if (!isOverwritten_)
      watched().erase(entry_);
  }

  bool isOverwritten() const { return isOverwritten_; }

  static void noteAppend(const void *cache, int64_t begin) {
    auto entry = watched().upper_bound({cache, begin});
    for (; entry != watched().end() && entry->first.first == cache; entry = watched().erase(entry))
      entry->second->isOverwritten_ = true;
  }

private:
  using Key = std::pair<const void *, int64_t>;
  using Watched = std::multimap<Key, CacheRows *>;

  static Watched &watched() {
    static auto *all = new Watched;
    return *all;
  }

  Watched::iterator entry_;
  bool isOverwritten_ = false;
};

} // namespace nf::python
