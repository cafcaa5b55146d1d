// The types that a tensor's elements can have in memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace nf {

/// The numbers are stored in bundles: add to the end. A Bool takes one byte.
enum class DType : uint8_t {
  F32 = 0,
  F16 = 1,
  BF16 = 2,
  F64 = 3,
  Bool = 4,
  F8E4M3 = 5,
  F8E5M2 = 6,
  I8 = 7,
  I32 = 8,
  I64 = 9,
};

/// The types of an `Int` tensor.
inline bool isInteger(DType type) { return type == DType::I32 || type == DType::I64; }
/// The types of a `Tensor`, which alone can have a gradient.
inline bool isFloat(DType type) { return type <= DType::F64; }

/// The 8-bit numbers, which saturate. They are results of a cast, and never parameters.
inline bool isQuantised(DType type) {
  return type == DType::F8E4M3 || type == DType::F8E5M2 || type == DType::I8;
}

/// A float format narrower than f32.
struct SmallFloat {
  int bits, fractionBits, bias;
  unsigned largest; ///< The code of the largest finite number.
  bool hasInfinity; ///< If so, it has the next code. All codes above are NaN.

  static SmallFloat of(DType type);
  int minExponent() const { return 1 - bias; }
  unsigned signBit() const { return 1U << (bits - 1); }
  double decode(unsigned code) const;
  unsigned encode(double value) const;
};

/// The most axes that a tensor can have.
inline constexpr int kMaxRank = 8;

int byteWidth(DType type);
/// f32, f16, bf16, f64, i1, f8e4m3, f8e5m2, i8, i32 or i64.
std::string_view nameOf(DType type);
std::optional<DType> parseDType(std::string_view name);

/// The value of `type` nearest to `value`, ties to even. In an integer, NaN becomes 0.
double roundTo(DType type, double value);
double loadElement(DType type, const void *address);
/// Rounds once, as roundTo does.
void storeElement(DType type, void *address, double value);

} // namespace nf
