// The language's limits, which docs/limits.md states. They bound the time and stack that any
// source can take.
#pragma once

#include <cstddef>

namespace nf::frontend {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
/// Brackets, operators and blocks inside one another, in one function.
inline constexpr int kMaxNesting = 64;
inline constexpr size_t kMaxParameters = 64;
/// Calls inside calls.
inline constexpr int kMaxCallDepth = 32;
/// Expressions and blocks inside one another, once calls are inlined.
inline constexpr int kMaxInlinedNesting = 256;
inline constexpr int kMaxIterations = 4096;
/// Expressions and iterations evaluated, once calls are inlined and loops unrolled.
inline constexpr int kMaxSteps = 200'000;
inline constexpr int kMaxOperations = 10'000;
/// Values in a tuple, with those of the tuples inside it.
inline constexpr size_t kMaxTupleValues = 1024;
/// Characters in the printed form of a size.
inline constexpr size_t kMaxSizeLength = 2000;

} // namespace nf::frontend
