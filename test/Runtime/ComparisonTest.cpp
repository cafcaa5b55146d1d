// What counts as the same result when a launch is checked against its fallback.
#include "CUDA/Comparison.h"

#include <gtest/gtest.h>

#include <cmath>

namespace nf::cuda {
namespace {

using enum Verdict;
using Values = std::vector<double>;

std::vector<std::byte> bytesOf(DType dtype, const Values &values) {
  std::vector<std::byte> bytes(values.size() * byteWidth(dtype));
  for (size_t i = 0; i < values.size(); ++i)
    storeElement(dtype, &bytes[i * byteWidth(dtype)], values[i]);
  return bytes;
}

Verdict verdictOn(DType dtype, const Values &expected, const Values &actual, Values before = {}) {
  before.resize(expected.size());
  WrittenBuffer buffer{.dtype = dtype};
  return compare({&buffer, 1}, {bytesOf(dtype, before)}, {bytesOf(dtype, expected)},
                 {bytesOf(dtype, actual)});
}

TEST(Comparison, AllowsRoundingAndCancellation) {
  EXPECT_EQ(verdictOn(DType::F32, {100, 1e-4}, {100.01, -1e-4}), Agree);
  EXPECT_EQ(verdictOn(DType::BF16, {1, 3}, {1 + 0x1p-7, 3}), Agree);
  EXPECT_EQ(verdictOn(DType::F16, {65504, 0x1p-24}, {INFINITY, 0}), Agree);
  EXPECT_EQ(verdictOn(DType::I8, {1, 5}, {2, 4}), Agree);
  EXPECT_EQ(verdictOn(DType::F32, {1, NAN, -INFINITY}, {1, NAN, -INFINITY}), Agree);
}

TEST(Comparison, NoticesOneWrongElement) {
  EXPECT_EQ(verdictOn(DType::F32, {1, 1, 1}, {1, 1.02, 1}), Differ);
  EXPECT_EQ(verdictOn(DType::BF16, {1, 1}, {1, 1.1}), Differ);
  EXPECT_EQ(verdictOn(DType::I8, {1, 5}, {1, 7}), Differ);
  EXPECT_EQ(verdictOn(DType::F16, {1, 1}, {1, NAN}), Differ);
  EXPECT_EQ(verdictOn(DType::F32, {1, INFINITY}, {1, 1}), Differ);
  EXPECT_EQ(verdictOn(DType::F32, {0, 0}, {0, 1e-9}), Differ);
  // What was never written sets no scale.
  EXPECT_EQ(verdictOn(DType::F32, {1, 1e30}, {2, 1e30}, {0, 1e30}), Differ);
}

TEST(Comparison, HoldsALargeRowToItsOwnScale) {
  Values expected(1 << 16, 0x1p-6);
  std::fill_n(expected.begin(), 63, 1);
  auto verdictWith = [&](size_t at, double value) {
    Values actual = expected;
    actual[at] = value;
    return verdictOn(DType::BF16, expected, actual);
  };
  EXPECT_EQ(verdictWith(63, 0x1p-6 + 0x1p-8), Agree);
  EXPECT_EQ(verdictWith(64, 0x1p-6 + 0x1p-8), Differ);
  EXPECT_EQ(verdictWith(63, 0.1), Differ);
}

TEST(Comparison, NeedsANewFiniteValue) {
  EXPECT_EQ(verdictOn(DType::F32, {0, NAN, 7}, {0, NAN, 7}, {1, 1, 7}), Unproven);
}

TEST(Comparison, AllowsAFewBitsOfAMaskButTakesNoProofFromThem) {
  const WrittenBuffer buffers[] = {{.dtype = DType::I8, .isBitMask = true}, {.dtype = DType::F32}};
  auto verdictWith = [&](double firstByte, double number) {
    auto snapshot = [](const Values &mask, double value) {
      return Snapshot{bytesOf(DType::I8, mask), bytesOf(DType::F32, {value})};
    };
    return compare(buffers, snapshot({0, 0}, 0), snapshot({64, 9}, number),
                   snapshot({firstByte, 9}, number));
  };
  EXPECT_EQ(verdictWith(0, 1), Agree);
  EXPECT_EQ(verdictWith(15, 1), Differ);
  EXPECT_EQ(verdictWith(64, 0), Unproven);
  EXPECT_EQ(verdictOn(DType::Bool, {1, 1, 0, 0}, {1, 0, 0, 0}), Agree);
  EXPECT_EQ(verdictOn(DType::Bool, {1, 1, 0, 0}, {0, 0, 1, 1}), Differ);
}

} // namespace
} // namespace nf::cuda
