// The entries of TargetOptions::schedule. None changes the bits of a norm's row.
#pragma once

#include "normfuse/Support/Size.h"
#include "normfuse/Support/Status.h"

namespace nf::cpu {

inline constexpr int kMaxLanes = 64;
/// The most rows that go through a phase together.
inline constexpr int64_t kMaxBand = 16;

struct Overrides {
  std::optional<int64_t> lanes, unroll, band, keep, transpose, prefetch, stream, grain;
  /// Of products and chains.
  std::optional<int64_t> fewRows, multiplier, blockDepth, blockColumns, region, splitDepth;

  static Result<Overrides> parse(const SymbolValues &values);
};

} // namespace nf::cpu
