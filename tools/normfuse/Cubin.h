// Machine code for a card, by the CUDA Toolkit's assembler.
#pragma once

#include "normfuse/Runtime/Device.h"

namespace nf::tool {

/// In CUDA_HOME or CUDA_PATH if one is set, or else on PATH or in /usr/local/cuda.
Result<std::string> findPtxas();

Result<std::string> assemble(const std::string &ptxas, std::string_view ptx, Target target);

} // namespace nf::tool
