// How `wgmma` and tensor copies permute the 16-byte chunks of a tile in shared memory.
#pragma once

#include <cstdint>

namespace nf::sim {

constexpr uint32_t kChunkBytes = 16;

/// Chunks change places within a span of 32, 64 or 128 bytes, by the number of the 128-byte row of
/// shared memory that they lie in. A span of one chunk leaves them where they are.
constexpr uint32_t swizzled(uint32_t address, uint32_t spanBytes) {
  return address ^ address / 128 * kChunkBytes % spanBytes;
}

} // namespace nf::sim
