// Whether a launch and its fallback wrote the same results, up to rounding.
#pragma once

#include "normfuse/Runtime/Program.h"

#include <span>

namespace nf::cuda {

/// The bytes of each of a launch's written buffers.
using Snapshot = std::vector<std::vector<std::byte>>;

enum class Verdict : uint8_t {
  Agree,
  Differ,
  /// They agree, but on nothing but zeros, NaNs, infinities and what was there before.
  Unproven,
};

Verdict compare(std::span<const WrittenBuffer> buffers, const Snapshot &before,
                const Snapshot &expected, const Snapshot &actual);

} // namespace nf::cuda
