// Ends a long compilation early.
#pragma once

#include "normfuse/Support/Status.h"

#include <atomic>

namespace nf {

/// While one lives, this thread's compilations fail soon after `flag` is set, which a signal
/// handler or another thread may do. Nothing of them is kept, and a later call starts again.
class Interruption {
public:
  explicit Interruption(const std::atomic<bool> &flag);
  Interruption(const Interruption &) = delete;
  Interruption &operator=(const Interruption &) = delete;
  ~Interruption();

  /// An error once the flag of this thread's innermost one is set.
  static Status check();

private:
  const std::atomic<bool> *outer_;
};

} // namespace nf
