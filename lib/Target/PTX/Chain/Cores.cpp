#include "Cores.h"

#include "../Product/Multiplier.h"

using namespace mlir;

namespace nf::ptx {

Values flatten(ArrayRef<Grid> grids) {
  Values all;
  for (const Grid &grid : grids)
    for (const Values &line : grid)
      llvm::append_range(all, line);
  return all;
}

void refill(MutableArrayRef<Grid> grids, ArrayRef<Value> values) {
  for (Grid &grid : grids)
    for (Values &line : grid)
      for (Value &value : line)
        value = values.consume_front();
}

Cores::Cores(KernelBuilder &b, const Role &role, Type element, int sharers)
    : sharers(sharers), b_(b), role_(role), element_(element), lane_(b.thread() % kWarpThreads) {
  Int warp = b.thread() / kWarpThreads;
  layer = warp % role.streamWarps;
  firstHeld_ = warp / role.streamWarps % role.heldWarps * role.warpLines;
  firstStreamed_ = layer * role.warpStep;
}

Grid Cores::zeros(size_t count) const {
  return Grid(held.size(), Values(count, b_.zero(sumTypeOf(element_))));
}

} // namespace nf::ptx
