// Which lane and register hold each element of a tensor core's matrices, and their product.
// A warp of a warpgroup holds its 16 rows just as it would for `mma.m16n8`.
#pragma once

#include "../Warp.h"

#include <span>

namespace nf::sim {

constexpr unsigned kFragmentRows = 16, kFragmentColumns = 8, kMaxFragmentDepth = 16;

/// By row and depth.
using LeftFragment = std::array<std::array<float, kMaxFragmentDepth>, kFragmentRows>;
/// By depth and column for a right factor; by row and column for a sum.
using NarrowFragment = std::array<std::array<float, kFragmentColumns>, kFragmentRows>;

constexpr unsigned elementsPerWord(FloatFormat format) {
  return format == FloatFormat::F16 || format == FloatFormat::BF16 ? 2 : 1;
}

constexpr bool isTensorCoreProduct(Type sum, Type factor) {
  return sum == kF32 ? factor == kF16 || factor == kBF16 || factor.format == FloatFormat::TF32
                     : sum == kF16 && factor == kF16;
}

/// Element `index` of a word of f16, bf16, tf32 or f32.
inline float elementOf(uint32_t word, unsigned index, FloatFormat format) {
  if (elementsPerWord(format) == 1)
    return std::bit_cast<float>(format == FloatFormat::TF32 ? word & ~0x1fffU : word);
  uint32_t high = word >> (16 * index) << 16;
  if (format == FloatFormat::BF16)
    return std::bit_cast<float>(high);
  uint32_t shifted = (high & 0x7fff0000) >> 3;
  auto magnitude = std::bit_cast<uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F);
  bool isFinite = (high & 0x7c000000) != 0x7c000000;
  return std::bit_cast<float>((high & 0x80000000) | (isFinite ? magnitude : shifted | 0x7f800000));
}

void readLeft(Warp &warp, std::span<const Reg> registers, FloatFormat format, LeftFragment &left);
void readRight(Warp &warp, std::span<const Reg> registers, FloatFormat format,
               NarrowFragment &right);
/// A sum takes four registers of f32, or two of f16.
void readSum(Warp &warp, std::span<const Reg> registers, FloatFormat format, NarrowFragment &sum);
void writeSum(Warp &warp, std::span<const Reg> registers, FloatFormat format,
              const NarrowFragment &sum);

/// Adds in f32, in order of depth, and counts the work.
void multiplyAdd(Warp &warp, const LeftFragment &left, const NarrowFragment &right, unsigned depth,
                 NarrowFragment &sum);

} // namespace nf::sim
