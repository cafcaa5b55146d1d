// Whether a device's results are further from the host's than rounding can explain.
#pragma once

#include "HostCall.h"

namespace nf::guard {

/// Describes the first element of `got` that is wrong, if any is.
std::optional<std::string> findMistake(const HostCall &call, const HostCall::Outcome &got,
                                       const HostCall::Outcome &wanted);

} // namespace nf::guard
