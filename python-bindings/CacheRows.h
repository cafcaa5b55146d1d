// Notices when a call overwrites rows of a Cache that a pullback has yet to read.
#pragma once

#include "normfuse/Runtime/TensorView.h"

#include <list>
#include <map>

namespace nf::python {

/// The rows up to `end` of a Cache, for as long as this lives. The GIL guards all.
class CacheRows {
public:
  CacheRows(const TensorView &cache, int64_t axis, int64_t end);
  CacheRows(const CacheRows &) = delete;
  CacheRows &operator=(const CacheRows &) = delete;
  ~CacheRows();

  bool isOverwritten() const { return isOverwritten_; }

  /// `tensor` may also be a part of a Cache, such as one sequence of a batch, or contain one.
  static void noteAppend(const TensorView &tensor, int64_t axis, int64_t firstRow);
  /// Of any of its elements.
  static void noteWrite(const TensorView &tensor) { noteAppend(tensor, kNoAxis, 0); }
  static bool watchesAny() { return !watched().empty(); }

private:
  static constexpr int64_t kNoAxis = -1;
  struct Watched {
    TensorView cache;
    int64_t axis;
    std::multimap<int64_t, CacheRows *> byEnd;
  };
  static std::list<Watched> &watched();

  std::list<Watched>::iterator cache_;
  std::multimap<int64_t, CacheRows *>::iterator entry_;
  bool isOverwritten_ = false;
};

} // namespace nf::python
