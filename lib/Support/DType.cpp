#include "normfuse/Support/DType.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace nf {
namespace {

template <typename T>
T read(const void *address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void write(void *address, T value) {
  std::memcpy(address, &value, sizeof value);
}

template <typename T>
T nearestInteger(double value) {
  using Limits = std::numeric_limits<T>;
  if (value >= static_cast<double>(Limits::max()))
    return Limits::max();
  return std::isnan(value) ? 0
                           : static_cast<T>(std::nearbyint(std::max<double>(value, Limits::min())));
}

struct Description {
  DType type;
  std::string_view name;
  int bytes;
};
constexpr Description kTypes[] = {{DType::F32, "f32", 4},       {DType::F16, "f16", 2},
                                  {DType::BF16, "bf16", 2},     {DType::F64, "f64", 8},
                                  {DType::Bool, "i1", 1},       {DType::F8E4M3, "f8e4m3", 1},
                                  {DType::F8E5M2, "f8e5m2", 1}, {DType::I8, "i8", 1},
                                  {DType::I32, "i32", 4},       {DType::I64, "i64", 8}};

} // namespace

SmallFloat SmallFloat::of(DType type) {
  if (type == DType::F8E4M3)
    return {8, 3, 7, 0x7e, false};
  if (type == DType::F8E5M2)
    return {8, 2, 15, 0x7b, true};
  return type == DType::F16 ? SmallFloat{16, 10, 15, 0x7bff, true}
                            : SmallFloat{16, 7, 127, 0x7f7f, true};
}

unsigned SmallFloat::encode(double value) const {
  unsigned sign = std::signbit(value) ? signBit() : 0;
  bool saturates = bits == 8;
  if (std::isnan(value))
    return sign | (saturates ? signBit() - 1 : (largest + 1) | 1U << (fractionBits - 1));
  double magnitude = std::min(std::abs(value), 2 * decode(largest));
  int exponent = magnitude == 0 ? minExponent() : std::max(std::ilogb(magnitude), minExponent());
  // The leading bit, and a carry out of the rounding, add to the exponent field.
  double significand = std::nearbyint(std::ldexp(magnitude, fractionBits - exponent));
  unsigned code = ((exponent - minExponent()) << fractionBits) + static_cast<int>(significand);
  return sign | std::min(code, saturates ? largest : largest + 1);
}

double SmallFloat::decode(unsigned code) const {
  unsigned magnitude = code & (signBit() - 1);
  double value = std::numeric_limits<double>::quiet_NaN();
  if (magnitude <= largest) {
    int above = std::max(static_cast<int>(magnitude >> fractionBits) - 1, 0);
    value = std::ldexp(magnitude - (above << fractionBits), above + minExponent() - fractionBits);
  } else if (hasInfinity && magnitude == largest + 1) {
    value = std::numeric_limits<double>::infinity();
  }
  return (code & signBit()) ? -value : value;
}

int byteWidth(DType type) { return kTypes[static_cast<int>(type)].bytes; }
std::string_view nameOf(DType type) { return kTypes[static_cast<int>(type)].name; }

std::optional<DType> parseDType(std::string_view name) {
  for (const Description &description : kTypes)
    if (description.name == name)
      return description.type;
  return std::nullopt;
}

double loadElement(DType type, const void *address) {
  if (type == DType::F64)
    return read<double>(address);
  if (type == DType::F32)
    return read<float>(address);
  if (type == DType::Bool)
    return read<uint8_t>(address) != 0;
  if (type == DType::I8)
    return read<int8_t>(address);
  if (isInteger(type))
    return type == DType::I32 ? read<int32_t>(address)
                              : static_cast<double>(read<int64_t>(address));
  return SmallFloat::of(type).decode(isQuantised(type) ? read<uint8_t>(address)
                                                       : read<uint16_t>(address));
}

void storeElement(DType type, void *address, double value) {
  if (type == DType::F64)
    write(address, value);
  else if (type == DType::F32)
    write(address, static_cast<float>(value));
  else if (type == DType::Bool)
    write<uint8_t>(address, value != 0);
  else if (type == DType::I8)
    write(address, nearestInteger<int8_t>(value));
  else if (type == DType::I32)
    write(address, nearestInteger<int32_t>(value));
  else if (type == DType::I64)
    write(address, nearestInteger<int64_t>(value));
  else if (isQuantised(type))
    write(address, static_cast<uint8_t>(SmallFloat::of(type).encode(value)));
  else
    write(address, static_cast<uint16_t>(SmallFloat::of(type).encode(value)));
}

double roundTo(DType type, double value) {
  char element[sizeof value];
  storeElement(type, element, value);
  return loadElement(type, element);
}

} // namespace nf
