// Arithmetic with no memory behind it: the limit of a product, AMX aside.
#include <thread>
#include <vector>

#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

namespace {

#ifdef __AVX512F__
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

/// Enough independent sums to hide the latency of two pipes, and few enough for 16 registers.
constexpr int kChains = 14, kSteps = 3'000'000;

/// Gives the number of updates of one lane.
template <typename Update>
double spin(int threads, Update update) {
  auto loop = [update] {
    volatile float unknown = 0;
    const Vector operand = Vector{} + unknown;
    Vector sums[kChains];
    for (Vector &sum : sums)
      sum = Vector{} + unknown;
    for (int step = 0; step < kSteps; ++step)
#pragma GCC unroll 14
      for (Vector &sum : sums)
        sum = update(sum, operand);
    for (const Vector &sum : sums) {
      [[maybe_unused]] volatile Vector kept = sum;
    }
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread)
    others.emplace_back(loop);
  loop();
  return static_cast<double>(threads) * kSteps * kChains * kLanes;
}

} // namespace

/// Keeps `threads` threads busy for about ten milliseconds, and gives their floating-point
/// operations.
extern "C" __attribute__((visibility("default"))) double spinFlops(int threads,
                                                                   [[maybe_unused]] bool isBF16) {
#ifdef __AVX512BF16__
  if (isBF16)
    return 4 * spin(threads, [](Vector sum, Vector operand) -> Vector {
             const auto pairs = __builtin_bit_cast(__m512bh, operand);
             return _mm512_dpbf16_ps(sum, pairs, pairs);
           });
#endif
  return 2 * spin(threads, [](Vector sum, Vector operand) { return sum * operand + operand; });
}
