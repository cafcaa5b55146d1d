// What the simulator keeps in the 128 opaque bytes of a tensor map.
#pragma once

#include "normfuse/Runtime/CUDA/Driver.h"

namespace nf::sim {

/// Axes go from the innermost.
struct TiledTensor {
  static constexpr uint32_t kMark = 0x544d4150;

  uint64_t address = 0;
  uint64_t sizes[cuda::kMaxTensorMapRank] = {};
  uint64_t byteStrides[cuda::kMaxTensorMapRank] = {};
  /// How many elements a tile has, and how far apart they are.
  uint16_t box[cuda::kMaxTensorMapRank] = {};
  uint8_t steps[cuda::kMaxTensorMapRank] = {};
  uint8_t rank = 0, swizzleSpan = 0;
  bool fillsWithNaN = false;
  /// Tells a map from any other bytes.
  uint32_t mark = kMark;

  uint64_t elementBytes() const { return byteStrides[0]; }
};
static_assert(sizeof(TiledTensor) <= sizeof(cuda::EncodedTensorMap));

} // namespace nf::sim
