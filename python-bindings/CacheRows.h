// Notices when a call overwrites rows of a Cache that a pullback has yet to read.
#pragma once

#include "normfuse/Runtime/TensorView.h"

#include <list>
#include <map>

namespace nf::python {

/// The rows up to `end` of a Cache, for as long as this lives. The GIL guards all.
class CacheRows {
public:
  CacheRows(const TensorView &cache, int64_t end);
  CacheRows(const CacheRows &) = delete;
  CacheRows &operator=(const CacheRows &) = delete;
  ~CacheRows();

  bool isOverwritten() const { return isOverwritten_; }

  /// `tensor` may also be a part of a Cache, such as one sequence of a batch, or contain one.
  static void noteWrite(const TensorView &tensor, int64_t firstRow);

private:
  struct Watched {
    TensorView cache;
    std::multimap<int64_t, CacheRows *> byEnd;
  };
  static std::list<Watched> &watched();

  std::list<Watched>::iterator cache_;
  std::multimap<int64_t, CacheRows *>::iterator entry_;
  bool isOverwritten_ = false;
};

} // namespace nf::python
