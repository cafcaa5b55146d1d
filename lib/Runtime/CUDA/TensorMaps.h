// Encodes a launch's tensor maps for the addresses of one call.
#pragma once

#include "normfuse/Runtime/CUDA/Driver.h"
#include "normfuse/Runtime/Plan.h"

namespace nf::cuda {

/// Allocates nothing. An empty tensor, which the driver would refuse, gets a blank map.
Code encode(const Driver &driver, const TensorMap &map, const Plan::Step::MappedTensor &tensor,
            std::span<const int64_t> slotValues, EncodedTensorMap &encoded);

} // namespace nf::cuda
