// Whether this CPU, and the system on it, can run code that was compiled elsewhere.
#include "normfuse/Runtime/CPU/Image.h"

#include <algorithm>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace nf::cpu {

#if defined(__x86_64__)
namespace {

enum Register : uint8_t { EAX, EBX, ECX, EDX };

/// The bits of XCR0 by which the system says that it saves a set of registers.
constexpr unsigned kYmm = 0x6, kZmm = 0xe6, kTiles = 0x60000, kApx = 0x80000;

struct Feature {
  std::string_view name;
  unsigned leaf, subleaf;
  Register where;
  unsigned bit, state = 0;
};

/// The features beyond x86-64 whose instructions a compiler picks unasked.
constexpr Feature kFeatures[] = {
    {"sse3", 1, 0, ECX, 0},
    {"ssse3", 1, 0, ECX, 9},
    {"fma", 1, 0, ECX, 12, kYmm},
    {"sse4.1", 1, 0, ECX, 19},
    {"sse4.2", 1, 0, ECX, 20},
    {"movbe", 1, 0, ECX, 22},
    {"popcnt", 1, 0, ECX, 23},
    {"avx", 1, 0, ECX, 28, kYmm},
    {"f16c", 1, 0, ECX, 29, kYmm},
    {"bmi", 7, 0, EBX, 3},
    {"avx2", 7, 0, EBX, 5, kYmm},
    {"bmi2", 7, 0, EBX, 8},
    {"avx512f", 7, 0, EBX, 16, kZmm},
    {"avx512dq", 7, 0, EBX, 17, kZmm},
    {"avx512ifma", 7, 0, EBX, 21, kZmm},
    {"avx512cd", 7, 0, EBX, 28, kZmm},
    {"avx512bw", 7, 0, EBX, 30, kZmm},
    {"avx512vl", 7, 0, EBX, 31, kZmm},
    {"avx512vbmi", 7, 0, ECX, 1, kZmm},
    {"avx512vbmi2", 7, 0, ECX, 6, kZmm},
    {"gfni", 7, 0, ECX, 8},
    {"avx512vnni", 7, 0, ECX, 11, kZmm},
    {"avx512bitalg", 7, 0, ECX, 12, kZmm},
    {"avx512vpopcntdq", 7, 0, ECX, 14, kZmm},
    {"avx512vp2intersect", 7, 0, EDX, 8, kZmm},
    {"amx-bf16", 7, 0, EDX, 22, kTiles},
    {"avx512fp16", 7, 0, EDX, 23, kZmm},
    {"amx-tile", 7, 0, EDX, 24, kTiles},
    {"amx-int8", 7, 0, EDX, 25, kTiles},
    {"avxvnni", 7, 1, EAX, 4, kYmm},
    {"avx512bf16", 7, 1, EAX, 5, kZmm},
    {"avxifma", 7, 1, EAX, 23, kYmm},
    {"avxvnniint8", 7, 1, EDX, 4, kYmm},
    {"avxneconvert", 7, 1, EDX, 5, kYmm},
    {"avxvnniint16", 7, 1, EDX, 10, kYmm},
    {"avx10.1", 7, 1, EDX, 19, kZmm},
    {"egpr", 7, 1, EDX, 21, kApx},
    {"lzcnt", 0x80000001, 0, ECX, 5},
    {"sse4a", 0x80000001, 0, ECX, 6},
    {"xop", 0x80000001, 0, ECX, 11, kYmm},
    {"fma4", 0x80000001, 0, ECX, 16, kYmm},
    {"tbm", 0x80000001, 0, ECX, 21},
};

bool hasBit(unsigned leaf, unsigned subleaf, Register where, unsigned bit) {
  unsigned values[4];
  return __get_cpuid_count(leaf, subleaf, &values[EAX], &values[EBX], &values[ECX], &values[EDX]) &&
         (values[where] >> bit & 1) != 0;
}

unsigned savedState() {
  constexpr unsigned kOsXsaveBit = 27;
  unsigned low = 0, high = 0;
  if (hasBit(1, 0, ECX, kOsXsaveBit))
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

/// Linux faults on a tile instruction until the process has asked for the tile registers.
bool mayUseTiles() {
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

bool isSupported(std::string_view name) {
  const Feature *feature = std::ranges::find(kFeatures, name, &Feature::name);
  // The rest are system or cryptographic instructions, which no kernel has. A vector extension that
  // is newer than the table cannot be vouched for.
  if (feature == std::end(kFeatures))
    return !name.starts_with("avx");
  return hasBit(feature->leaf, feature->subleaf, feature->where, feature->bit) &&
         (savedState() & feature->state) == feature->state &&
         (feature->state != kTiles || mayUseTiles());
}

} // namespace

Status checkFeatures(std::string_view features) {
  std::string missing;
  while (!features.empty()) {
    std::string_view feature = features.substr(0, features.find(','));
    features.remove_prefix(std::min(feature.size() + 1, features.size()));
    if (feature.starts_with('+') && !isSupported(feature.substr(1)))
      missing.append(missing.empty() ? "" : ", ").append(feature.substr(1));
  }
  if (missing.empty())
    return {};
  return {StatusCode::Unavailable, "the program needs instructions that this CPU lacks (" +
                                       missing +
                                       "); compile it for an older processor, such as x86-64-v3"};
}
#else
Status checkFeatures(std::string_view) {
  return {StatusCode::Unavailable, "the CPU programs in a bundle run on x86-64 alone"};
}
#endif

} // namespace nf::cpu
