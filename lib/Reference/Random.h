// The meaning of nf.random_mask. It shares no code with the kernels' hash.
#pragma once

#include <cstdint>

namespace nf::reference {

bool isKept(double p, uint64_t seed, uint64_t index);

} // namespace nf::reference
