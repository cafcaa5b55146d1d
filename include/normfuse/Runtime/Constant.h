// A weight that never changes, so that products need to pack it only once.
#pragma once

#include "normfuse/Runtime/Call.h"

#include <functional>
#include <mutex>

namespace nf {

/// Pass it in place of its tensor, whose memory must stay unchanged for as long as this lives. It
/// has no gradient. It owns the packed copies that CPU products make on their first call. Any
/// thread may use it.
class Constant {
public:
  explicit Constant(const TensorView &tensor) : tensor_(tensor) {}

  /// Refers to this object.
  operator Argument() const;
  /// What the packed copies take.
  size_t packedBytes() const;

  /// All that a packed copy's contents depend on, beside the tensor.
  struct Recipe {
    std::shared_ptr<const Variant> variant;
    size_t launch;
    const std::vector<int64_t> &arguments;
  };
  /// For the runtime: the copy that `recipe` makes. If there is none yet, `pack` fills a new one.
  Result<void *> packed(const Recipe &recipe, size_t bytes,
                        const std::function<void(void *)> &pack) const;

private:
  struct Copy {
    std::shared_ptr<const Variant> variant;
    size_t launch;
    std::vector<int64_t> arguments;
    Buffer memory;
  };

  TensorView tensor_;
  mutable std::mutex mutex_;
  mutable std::vector<Copy> copies_;
};

} // namespace nf
