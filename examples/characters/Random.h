// Numbers that depend only on a seed and a counter, so that a resumed run goes on as it would have.
#pragma once

#include <cstdint>

namespace characters {

/// SplitMix64's.
inline uint64_t scramble(uint64_t key) {
  key += 0x9e3779b97f4a7c15;
  key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
  key = (key ^ key >> 27) * 0x94d049bb133111eb;
  return key ^ key >> 31;
}

inline uint64_t randomBits(uint64_t seed, uint64_t counter) {
  return scramble(scramble(seed) + counter);
}

/// From 0 up to 1.
inline double randomFraction(uint64_t seed, uint64_t counter) {
  return static_cast<double>(randomBits(seed, counter) >> 11) * 0x1p-53;
}

} // namespace characters
