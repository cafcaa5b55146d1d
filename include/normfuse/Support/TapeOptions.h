// What a user can ask of the tape.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace nf {

/// A name is that of a variable in the function, or in one that it calls; it stands for every value
/// of that name.
struct TapeOptions {
  std::vector<std::string> pinned;     ///< Kept whole, so that the caller can read them.
  std::vector<std::string> recomputed; ///< Never kept, even if a product must be redone.
  std::optional<int64_t> budget;       ///< The most bytes; products are redone until it is met.
  auto operator<=>(const TapeOptions &) const = default;
};

/// Ends the label of a pinned entry.
inline constexpr std::string_view kPinnedSuffix = ", pinned";
/// Each entry starts at a multiple of this.
inline constexpr int64_t kTapeEntryAlignment = 256;

} // namespace nf
