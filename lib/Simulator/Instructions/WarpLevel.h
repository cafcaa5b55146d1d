#pragma once

#include "../Warp.h"

namespace nf::sim {

/// Step::Next once every live lane named in the `members` of `lanes` is among
/// `lanes`; otherwise the step to take instead.
Step gatherMembers(Warp &warp, Reg members, LaneMask lanes, FaultKind kind);
/// The same for an instruction that needs all 32 lanes.
Step gatherWholeWarp(Warp &warp, LaneMask lanes);

} // namespace nf::sim
