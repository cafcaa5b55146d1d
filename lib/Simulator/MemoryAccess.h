// The one way from an instruction's addresses to checked host pointers.
#pragma once

#include "Warp.h"

namespace nf::sim {

/// The widest access of one lane, in bytes.
constexpr unsigned kMaxAccessBytes = 16;

using LanePointers = std::array<std::byte *, kWarpSize>;
using LaneBytes = std::array<std::array<std::byte, kMaxAccessBytes>, kWarpSize>;

inline uint32_t offsetInBlock(uint64_t address) { return address & lowBits(kSharedRankShift); }
/// The place in the cluster of the block that a shared address points into.
unsigned rankOfOwner(const Warp &warp, uint32_t address);

/// The request of an instruction whose address is `base` plus its offset.
Request makeRequest(Warp &warp, Reg base, const Modifiers &modifiers, LaneMask lanes, Use use);

/// Checks and counts `request`, and gives each lane its host pointer. False
/// after a fault. A plain store passes the bytes that it will write.
bool resolve(Warp &warp, Space space, const Request &request, LanePointers &pointers,
             const LaneBytes *stored = nullptr);

} // namespace nf::sim
