// What the optimizer and the layers that keep their own moments both know of a rule.
#pragma once

#include "normfuse/Layers/Optimizer.h"

namespace nf::layers {

Status checkOptions(const Optimizer::Rule &rule, const Clamps &clamps);
/// The start of each moment's name, such as `adam.first.`.
std::vector<std::string> momentNames(const Optimizer::Rule &rule);

} // namespace nf::layers
