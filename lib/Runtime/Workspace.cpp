#include "Workspace.h"

#include <algorithm>

namespace nf {

static void noteUses(const Launch &launch, size_t position, std::span<tape::Lifetime> lifetimes) {
  auto note = [&](const KernelArgument &argument) {
    if (argument.kind != KernelArgument::Kind::Temporary)
      return;
    tape::Lifetime &lifetime = lifetimes[argument.index];
    lifetime.first = std::min(lifetime.first, position);
    lifetime.last = position;
  };
  std::ranges::for_each(launch.arguments, note);
  std::ranges::for_each(launch.tensorMaps, note, &TensorMap::base);
  std::ranges::for_each(launch.writes, note, &WrittenBuffer::base);
  for (const Launch &fallback : launch.fallback)
    noteUses(fallback, position, lifetimes);
}

tape::Placement placeInWorkspace(const Program &program, std::span<const int64_t> bytes,
                                 bool mayShare) {
  std::vector<tape::Lifetime> lifetimes;
  for (size_t index = 0; index < bytes.size(); ++index)
    lifetimes.push_back({program.isPackedCopy(index) ? 0 : static_cast<size_t>(bytes[index]),
                         program.launches.size(), program.launches.size()});
  for (size_t position = 0; mayShare && position < program.launches.size(); ++position)
    noteUses(program.launches[position], position, lifetimes);
  tape::Placement placement = tape::place(lifetimes);
  // The last needs no padding.
  placement.bytes = 0;
  for (size_t index = 0; index < bytes.size(); ++index)
    placement.bytes = std::max(placement.bytes, placement.offsets[index] + lifetimes[index].bytes);
  return placement;
}

} // namespace nf
