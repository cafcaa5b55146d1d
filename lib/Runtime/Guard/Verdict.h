// Whether a device's results are further from the host's than rounding can explain.
#pragma once

#include "HostCall.h"

namespace nf::guard {

struct Verdict {
  /// Describes the first element that is wrong, if any is.
  std::optional<std::string> mistake;
  /// Some element differs where overflow leaves no way to tell right from wrong.
  bool isInDoubt = false;
};
Verdict judge(const HostCall &call, const HostCall::Outcome &got, const HostCall::Outcome &wanted);

} // namespace nf::guard
