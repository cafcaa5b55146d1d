#include "Fragments.h"

#include "../Launch.h"

namespace nf::sim {
namespace {

/// A register holds eight lines of a matrix, each spread in order over four neighbouring lanes.
template <typename Place>
void forEachElement(Warp &warp, Reg reg, FloatFormat format, Place place) {
  LaneValues<uint32_t> words = warp.values<uint32_t>(reg);
  unsigned count = elementsPerWord(format);
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    for (unsigned i = 0; i < count; ++i)
      place(lane / 4, lane % 4 * count + i, elementOf(words[lane], i, format));
}

} // namespace

void readLeft(Warp &warp, std::span<const Reg> registers, FloatFormat format, LeftFragment &left) {
  for (unsigned i = 0; i < registers.size(); ++i)
    forEachElement(warp, registers[i], format, [&](unsigned row, unsigned depth, float value) {
      left[i % 2 * 8 + row][i / 2 * 4 * elementsPerWord(format) + depth] = value;
    });
}

void readRight(Warp &warp, std::span<const Reg> registers, FloatFormat format,
               NarrowFragment &right) {
  for (unsigned i = 0; i < registers.size(); ++i)
    forEachElement(warp, registers[i], format, [&](unsigned column, unsigned depth, float value) {
      right[i * 4 * elementsPerWord(format) + depth][column] = value;
    });
}

void readSum(Warp &warp, std::span<const Reg> registers, FloatFormat format, NarrowFragment &sum) {
  for (unsigned i = 0; i < registers.size(); ++i) {
    if (format == FloatFormat::F16)
      forEachElement(warp, registers[i], format, [&](unsigned row, unsigned column, float value) {
        sum[i * 8 + row][column] = value;
      });
    else
      forEachElement(warp, registers[i], FloatFormat::F32,
                     [&](unsigned row, unsigned pair, float value) {
                       sum[i / 2 * 8 + row][2 * pair + i % 2] = value;
                     });
  }
}

void writeSum(Warp &warp, std::span<const Reg> registers, FloatFormat format,
              const NarrowFragment &sum) {
  auto toHalf = [](float value) {
    return static_cast<uint32_t>(encodeFloat(value, FloatFormat::F16, Rounding::NearestEven));
  };
  for (unsigned i = 0; i < registers.size(); ++i) {
    uint32_t words[kWarpSize];
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      unsigned row = lane / 4, column = lane % 4 * 2;
      words[lane] = format == FloatFormat::F16
                        ? toHalf(sum[i * 8 + row][column]) | toHalf(sum[i * 8 + row][column + 1])
                                                                 << 16
                        : LaneValues<float>::toStorage(sum[i / 2 * 8 + row][column + i % 2]);
    }
    warp.values<uint32_t>(registers[i]).assign(words, kAllLanes);
  }
}

void multiplyAdd(Warp &warp, const LeftFragment &left, const NarrowFragment &right, unsigned depth,
                 NarrowFragment &sum) {
  using Row = float __attribute__((vector_size(sizeof sum[0])));
  // Four rows at a time keep the host's adders busy.
  constexpr unsigned kRowsAtOnce = 4;
  for (unsigned first = 0; first < kFragmentRows; first += kRowsAtOnce) {
    Row rows[kRowsAtOnce], factor;
    std::memcpy(rows, &sum[first], sizeof rows);
    for (unsigned k = 0; k < depth; ++k) {
      std::memcpy(&factor, &right[k], sizeof factor);
      for (unsigned i = 0; i < kRowsAtOnce; ++i)
        rows[i] += left[first + i][k] * factor;
    }
    std::memcpy(&sum[first], rows, sizeof rows);
  }
  warp.launch().counts().tensorFlops += uint64_t{2} * kFragmentRows * kFragmentColumns * depth;
}

} // namespace nf::sim
