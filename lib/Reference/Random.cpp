#include "Random.h"

#include <algorithm>
#include <cmath>

namespace nf::reference {

bool isKept(double p, uint64_t seed, uint64_t index) {
  uint64_t key = seed + 0x9e3779b97f4a7c15;
  key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
  key = (key ^ key >> 27) * 0x94d049bb133111eb;
  key ^= key >> 31;

  const auto salt = static_cast<uint32_t>((key >> 32) + (index >> 32) * 0x85ebca6b);
  auto bits = static_cast<uint32_t>(index * 0x9e3779b9 + key);
  bits = (bits ^ bits >> 16 ^ salt) * 0x21f0aaadU;
  bits = (bits ^ bits >> 15) * 0x735a2d97U;

  const double rounded = p > 0 ? static_cast<float>(std::min(p, 1.0)) : 0;
  return bits >= std::min(std::floor(rounded * 0x1p32), 0x1p32 - 1);
}

} // namespace nf::reference
