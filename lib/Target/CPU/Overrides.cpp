#include "Overrides.h"

#include "llvm/ADT/StringExtras.h"

#include <algorithm>

using llvm::StringRef;

namespace nf::cpu {

Result<Overrides> Overrides::parse(const SymbolValues &values) {
  struct Entry {
    StringRef name;
    std::optional<int64_t> Overrides::*field;
    int64_t least, most;
    bool isPowerOfTwo = false;
  };
  static constexpr Entry kEntries[] = {{"lanes", &Overrides::lanes, 4, kMaxLanes, true},
                                       {"unroll", &Overrides::unroll, 1, 8, true},
                                       {"band", &Overrides::band, 1, kMaxBand},
                                       {"keep", &Overrides::keep, 0, 1},
                                       {"transpose", &Overrides::transpose, 0, 1},
                                       {"prefetch", &Overrides::prefetch, 0, 1},
                                       {"stream", &Overrides::stream, 0, 1},
                                       {"grain", &Overrides::grain, 1, 1 << 30},
                                       {"few_rows", &Overrides::fewRows, 0, 64},
                                       {"multiplier", &Overrides::multiplier, 0, 3},
                                       {"block_depth", &Overrides::blockDepth, 1, 4096},
                                       {"block_columns", &Overrides::blockColumns, 1, 4096},
                                       {"region", &Overrides::region, 1, 4096},
                                       {"split_depth", &Overrides::splitDepth, 0, 1}};

  Overrides overrides;
  for (const auto &[name, value] : values) {
    const Entry *entry = std::ranges::find(kEntries, StringRef(name), &Entry::name);
    if (entry == std::end(kEntries)) {
      auto names = llvm::map_range(kEntries, [](const Entry &known) { return known.name; });
      return invalidArgument("the CPU schedule has no choice '" + name + "'; it has " +
                             llvm::join(names, ", "));
    }
    if (value < entry->least || value > entry->most ||
        (entry->isPowerOfTwo && !llvm::isPowerOf2_64(value)))
      return invalidArgument("the CPU schedule's '" + name + "' must be " +
                             (entry->isPowerOfTwo ? "a power of two " : "") + "from " +
                             std::to_string(entry->least) + " to " + std::to_string(entry->most) +
                             ", not " + std::to_string(value));
    overrides.*entry->field = value;
  }
  return overrides;
}

} // namespace nf::cpu
