// Shorter code, on processors that have it, for what takes most of the time of a chain's middle.
#pragma once

#include "../KernelBuilder.h"

namespace nf::cpu {

/// The bits of math.exp, of whole registers of f32 or f64.
mlir::Value exponential(KernelBuilder &b, mlir::Value x);

} // namespace nf::cpu
