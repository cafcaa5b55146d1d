#include "Bundler.h"

#include <algorithm>

namespace nf::tool {
namespace {

/// The most extensions that one of its programs uses.
ptrdiff_t extensionsOf(const Bundle::Entry &entry) {
  ptrdiff_t most = 0;
  for (const Variant &variant : entry.variants)
    most = std::max(most, std::ranges::count(variant.program.features, '+'));
  return most;
}

} // namespace

Status Bundler::add(const std::string &name, const std::string &function, List<std::string> types,
                    List<BuildOptions> builds) {
  if (const std::string &first = functions_.emplace(name, function).first->second;
      first != function)
    return invalidArgument("both " + first + " and " + function + " would be called '" + name +
                           "' in the bundle");
  // Among programs with the same vectors, the runtime takes the first that the CPU can run.
  std::multimap<ptrdiff_t, Bundle::Entry, std::greater<>> parts;
  for (const BuildOptions &options : builds) {
    Bundle part;
    NF_TRY(module_.addToBundle(part, function, types, options));
    const ptrdiff_t extensions = extensionsOf(part.entries.front());
    parts.emplace(extensions, std::move(part.entries.front()));
  }

  auto entry = std::ranges::find(bundle_.entries, name, &Bundle::Entry::name);
  if (entry == bundle_.entries.end())
    entry = bundle_.entries.insert(entry, {name, parts.begin()->second.parameters});
  for (auto &[extensions, part] : parts)
    for (Variant &variant : part.variants) {
      variant.signature.function = variant.program.function = name;
      entry->variants.push_back(std::move(variant));
    }
  return {};
}

} // namespace nf::tool
