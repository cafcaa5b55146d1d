// What a target tells fusion about its matrix products.
#pragma once

#include <cstdint>
#include <optional>

namespace nf {

/// A product computes each element of an operand again for every tile that needs it. Work is
/// counted in simple operations; an `exp` is about ten.
struct PrologueCosts {
  /// How many rows of the other operand one computation serves.
  int64_t reach = 512;
  /// This much for each element hides behind the product itself.
  int64_t hidden = 16;
  /// This much in all takes no longer than a launch of its own would.
  int64_t launch = int64_t{1} << 22;
  /// If any prologue slows a 16-bit product: how often an element may be computed again before a
  /// kernel of its own is faster.
  std::optional<int64_t> mostTimes;
};

} // namespace nf
