// The pipeline's entry points, with the disk cache in front of them.
#pragma once

#include "TunedSchedules.h"

#include "normfuse/Compiler/Pipeline.h"

namespace nf {

/// A source, and the cache that was in force when it was parsed. Errors are never cached.
class CachedSource {
public:
  static Result<CachedSource> parse(std::string text, std::string fileName, int firstLine);
  static CachedSource withoutCache(Source source) {
    return {std::move(source), cache::Store({}), "", {}};
  }
  CachedSource untuned() const { return {source_, store_, digest_, {}}; }

  const Source &operator*() const { return source_; }
  const Source *operator->() const { return &source_; }

  Result<Interface> describe(const Signature &signature, const SymbolValues &example) const;
  /// Counts in stats() or, for a hit, in cacheStats().
  Result<Program> compile(const Request &request) const;
  const TunedSchedules &tuned() const { return tuned_; }

private:
  CachedSource(Source source, cache::Store store, std::string digest, TunedSchedules tuned)
      : source_(std::move(source)), store_(std::move(store)), digest_(std::move(digest)),
        tuned_(std::move(tuned)) {}

  Source source_;
  cache::Store store_;
  std::string digest_; ///< Of the text and its place.
  TunedSchedules tuned_;
};

} // namespace nf
