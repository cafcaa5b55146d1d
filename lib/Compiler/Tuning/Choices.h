// The overrides that are worth trying on a program.
#pragma once

#include "../KernelKinds.h"
#include "Search.h"

namespace nf::tuning {

/// The likeliest gains come first, since the budget may end before the list does.
std::vector<Choice> choicesFor(Target target, const KernelKinds &kinds);

/// Whether `name` could change the order in which a sample's statistics are summed. Calls in other
/// classes of sizes would keep the old order, so the sample's bits would depend on its batch.
bool mayReorderStatistics(Target target, const KernelKinds &kinds, const std::string &name);

} // namespace nf::tuning
