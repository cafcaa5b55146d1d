// Writes text with a model, one character at a time.
#pragma once

#include "Model.h"

namespace characters {

/// `tokens`, of which there is at least one, with `count` more. A temperature of 0 takes the
/// likeliest each time.
nf::Result<std::vector<int32_t>> sample(const Model &model, std::vector<int32_t> tokens,
                                        int64_t count, double temperature, uint64_t seed);

} // namespace characters
