// Gives buffers places in one piece of memory, by their lifetimes.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace nf::tape {

struct Lifetime {
  size_t bytes = 0;
  size_t first = 0, last = 0; ///< The entries between which it lives, both included.
};

struct Placement {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

/// Buffers that live during the same entry never overlap.
Placement place(std::span<const Lifetime> buffers);

} // namespace nf::tape
