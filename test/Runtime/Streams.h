// Driver calls that a test makes for itself.
#pragma once

#include "normfuse/Runtime/CUDA/Driver.h"

#include <stdexcept>

namespace nf::cuda {

inline void succeed(Code code) {
  if (code != Code::Success)
    throw std::runtime_error("driver error " + std::to_string(static_cast<int>(code)));
}

/// A stream of a device's primary context, which is not left current.
inline StreamHandle makeStream(const Driver &driver, int ordinal = 0) {
  constexpr unsigned kNonBlocking = 1;
  ContextHandle context = nullptr;
  StreamHandle stream = nullptr;
  succeed(driver.primaryCtxRetain(&context, ordinal));
  succeed(driver.ctxPushCurrent(context));
  succeed(driver.streamCreate(&stream, kNonBlocking));
  succeed(driver.ctxPopCurrent(&context));
  return stream;
}

} // namespace nf::cuda
