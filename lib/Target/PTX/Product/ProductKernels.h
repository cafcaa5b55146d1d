// The kernels of a product, each emitted from a schedule that has already been chosen.
#pragma once

#include "Shares.h"

namespace nf::ptx {

/// A block takes one tile, and all its warps both stage and multiply. `shares` is null unless the
/// depth is split.
void emitWarpProduct(KernelBuilder &b, const kernel::Product &product,
                     const ProductSchedule &schedule, const Shares *shares);

/// Each of `blocks` loops over tiles. One warpgroup stages, and two multiply by `wgmma`.
void emitWarpgroupProduct(KernelBuilder &b, const kernel::Product &product,
                          const ProductSchedule &schedule, const Shares *shares,
                          const Size &blocks);

/// Adds the shares of a split depth, and runs the epilogue and the operands' stores. It takes
/// kMapThreads threads, and returns its number of blocks.
Size emitSumOfShares(KernelBuilder &b, const kernel::Product &product,
                     const ProductSchedule &schedule, const Shares &shares);

} // namespace nf::ptx
