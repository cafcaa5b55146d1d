// All that a compilation depends on besides its source and its request.
#pragma once

#include <cstdint>
#include <string>

namespace nf::cache {

/// Differs between any two builds of normfuse, MLIR, LLVM or the maths library.
const std::string &compilerIdentity();
/// This machine's processor model and extensions.
const std::string &processorIdentity();
/// This thread's rounding and flushing of subnormals, under which constants are folded.
uint32_t floatMode();

} // namespace nf::cache
