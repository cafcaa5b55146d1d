// What a schedule is chosen within: the card's limits and the user's overrides.
#include "Schedule.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace nf::ptx {

int64_t sharedBytesPerBlock(Target target, SizeFacts &facts) {
  constexpr int64_t kHopper = 227 * 1024, kA100 = 163 * 1024, kLeast = 99 * 1024;
  if (target == Target::SM90A)
    return kHopper;
  // Code for sm_80 also serves later cards, and many of those have less.
  return facts.isAtMost(kA100 - Size::symbol(kSharedBytesSymbol), 0) ? kA100 : kLeast;
}

Result<Overrides> Overrides::parse(const SymbolValues &values) {
  struct Entry {
    StringRef name;
    std::optional<int> Overrides::*field;
    std::vector<int64_t> allowed;
  };
  const Entry entries[] = {{"steps", &Overrides::steps, {1, 2, 4, 8, 16, 32}},
                           {"block_threads", &Overrides::blockThreads, {32, 64, 128, 256, 512}},
                           {"cluster", &Overrides::cluster, {1, 2, 4, 8}},
                           {"stages", &Overrides::stages, {1, 2, 3, 4}},
                           {"blocks", &Overrides::blocks, {1, 2, 3, 4, 5, 6, 8, 12, 16}},
                           {"shared", &Overrides::shared, {0, 1}},
                           {"stream", &Overrides::stream, {0, 1}},
                           {"persistent", &Overrides::persistent, {0, 1}},
                           {"weights", &Overrides::weights, {0, 1}},
                           {"tile", &Overrides::tile, {4, 16, 32, 64, 128, 192, 256}},
                           {"splits", &Overrides::splits, {1, 2, 3, 4, 6, 8, 16, 32}},
                           {"wgmma", &Overrides::wgmma, {0, 1}},
                           {"multicast", &Overrides::multicast, {0, 1}},
                           {"alternate", &Overrides::alternate, {0, 1}}};
  Overrides overrides;
  for (const auto &value : values) {
    const Entry *entry =
        llvm::find_if(entries, [&](const Entry &known) { return known.name == value.first; });
    if (entry == std::end(entries))
      return invalidArgument(
          llvm::formatv("the GPU schedule has no choice '{0}'; it has {1}", value.first,
                        llvm::map_range(entries, [](const Entry &known) { return known.name; })));
    if (!llvm::is_contained(entry->allowed, value.second))
      return invalidArgument(llvm::formatv("the GPU schedule's '{0}' is {1}, not one of {2}",
                                           value.first, value.second,
                                           llvm::iterator_range(entry->allowed)));
    overrides.*entry->field = static_cast<int>(value.second);
  }
  return overrides;
}

} // namespace nf::ptx
