#pragma once

#include "KernelBuilder.h"

namespace nf::ptx {

ScheduledLaunch emitSort(mlir::Operation *gpuModule, kernel::SortOp op);

} // namespace nf::ptx
