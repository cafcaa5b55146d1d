// Runs products for each generation of x86-64, between unreadable pages, against plain loops.
#include "Fixture.h"

#include <cmath>

namespace nf::test {
namespace {

// Rows of x are centred and masked. Both feeds meet in y, which is added to, and in a mask of
// signs.
constexpr const char *kEverything = R"(
func.func @f(%x: !kernel.buffer<f32>, %keep: !kernel.buffer<i1>, %w: !kernel.buffer<f32>,
             %y: !kernel.buffer<f32>, %signs: !kernel.buffer<i1>, %rowSums: !kernel.buffer<f32>,
             %columnSums: !kernel.buffer<f32>) {
  kernel.launch "f" {
    kernel.product {
      kernel.nest rows [M] columns [K] {
        %v = kernel.load %x at 0 by $LEFT : !kernel.buffer<f32>
        %bit = kernel.load %keep at 3 by $LEFT : !kernel.buffer<i1>
        %shift = $SHIFT
        %shifted = arith.subf %v, %shift : f32
        %zero = arith.constant 0.0 : f32
        %kept = arith.select %bit, %shifted, %zero : f32
        %sum = kernel.reduce sum %kept : f32
        %old = kernel.load %rowSums at 0 by [1, 0] : !kernel.buffer<f32>
        %new = arith.addf %old, %sum : f32
        kernel.store %new, %rowSums at 0 by [1, 0] : !kernel.buffer<f32>
        kernel.feed %kept : f32
      }
      kernel.nest rows [N] columns [K] {
        %v = kernel.load %w at 0 by $RIGHT : !kernel.buffer<f32>
        %square = arith.mulf %v, %v : f32
        $RIDER
        kernel.feed %v : f32
        kernel.feed %square : f32
      }
      kernel.nest rows [M] columns [N] {
        %first = kernel.sum 0 : f32
        %second = kernel.sum 1 : f32
        %out = arith.subf %first, %second : f32
        %old = kernel.load %y at 0 by [N, 1] : !kernel.buffer<f32>
        %new = arith.addf %old, %out : f32
        kernel.store %new, %y at 0 by [N, 1] : !kernel.buffer<f32>
        %sign = arith.cmpf ogt, %first, %second : f32
        kernel.store %sign, %signs at 0 by ["floordiv(N + 31, 32) * 32", 1] : !kernel.buffer<i1>
      }
    }
  }
  return
})";
constexpr const char *kRider = R"(
  %sum = kernel.reduce sum %v : f32
  kernel.store %sum, %columnSums at 0 by [1, 0] : !kernel.buffer<f32>)";

/// Small whole numbers, whose sums are exact in any order.
Fenced<float> wholeNumbers(size_t count) {
  Fenced<float> values = noise<float>(count);
  for (float &value : values)
    value = std::round(3 * value);
  return values;
}

Fenced<uint32_t> randomBits(size_t count) {
  Fenced<uint32_t> words((count + 31) / 32);
  std::ranges::generate(words, std::mt19937(count));
  return words;
}

bool bitAt(std::span<const uint32_t> words, int64_t position) {
  return (words[position / 32] >> position % 32 & 1) != 0;
}

struct Variant {
  bool isLeftTransposed, isRightTransposed, subtractsMaximum, sumsColumns;

  std::string text() const {
    return fill(kEverything, {{"LEFT", isLeftTransposed ? "[1, M]" : "[K, 1]"},
                              {"RIGHT", isRightTransposed ? "[K, 1]" : "[1, N]"},
                              {"SHIFT", subtractsMaximum ? "kernel.reduce max %v : f32"
                                                         : "arith.constant 1.0 : f32"},
                              {"RIDER", sumsColumns ? kRider : ""}});
  }

  void check(const Compiled &code, int64_t m, int64_t k, int64_t n, int threads) const {
    SCOPED_TRACE(testing::Message() << m << "x" << k << "x" << n << " on " << threads);
    int64_t pitch = (n + 31) / 32 * 32;
    Fenced<float> x = wholeNumbers(m * k), w = wholeNumbers(k * n), y = wholeNumbers(m * n);
    Fenced<float> rowSums = wholeNumbers(m), columnSums(n);
    Fenced<uint32_t> keep = randomBits(m * k + 3), signs(m * pitch / 32);
    std::vector<float> wantedY = y.copy(), wantedRows = rowSums.copy(), wantedColumns(n);
    SymbolValues sizes{{"M", m}, {"K", k}, {"N", n}};
    ASSERT_TRUE(code.serves(sizes));
    code.run({x.data(), keep.data(), w.data(), y.data(), signs.data(), rowSums.data(),
              columnSums.data()},
             sizes, threads);

    auto right = [&](int64_t depth, int64_t column) {
      return w[isRightTransposed ? column * k + depth : depth * n + column];
    };
    for (int64_t row = 0; row < m; ++row) {
      auto at = [&](int64_t depth) { return isLeftTransposed ? depth * m + row : row * k + depth; };
      float shift = subtractsMaximum ? -INFINITY : 1;
      for (int64_t depth = 0; depth < k && subtractsMaximum; ++depth)
        shift = std::max(shift, x[at(depth)]);
      std::vector<float> left(k);
      for (int64_t depth = 0; depth < k; ++depth)
        wantedRows[row] += left[depth] = bitAt(keep, at(depth) + 3) ? x[at(depth)] - shift : 0;
      for (int64_t column = 0; column < n; ++column) {
        float out = 0;
        for (int64_t depth = 0; depth < k; ++depth)
          out += left[depth] * right(depth, column) * (1 - right(depth, column));
        wantedY[row * n + column] += out;
        ASSERT_EQ(bitAt(signs, row * pitch + column), out > 0) << row << ", " << column;
      }
    }
    EXPECT_EQ(y.copy(), wantedY);
    EXPECT_EQ(rowSums.copy(), wantedRows);
    for (int64_t index = 0; index < k * n; ++index)
      wantedColumns[index % n] += right(index / n, index % n);
    if (sumsColumns)
      EXPECT_EQ(columnSums.copy(), wantedColumns);
  }
};

class Products : public OnEachProcessor {};

TEST_P(Products, PackedInSmallBlocksAndRegions) {
  for (bool isTransposed : {false, true}) {
    Variant variant{isTransposed, isTransposed, /*subtractsMaximum=*/true, /*sumsColumns=*/true};
    Compiled code = compile(
        variant.text(), {{"block_depth", 32}, {"block_columns", 32}, {"region", 48}, {"grain", 1}});
    for (auto [m, k, n] : {std::array{1, 1, 1},
                           {13, 31, 33},
                           {107, 70, 139},
                           {50, 64, 64},
                           {0, 5, 7},
                           {5, 0, 7},
                           {5, 7, 0}})
      for (int threads : {1, 4, 7})
        variant.check(code, m, k, n, threads);
  }
}

TEST_P(Products, FewRows) {
  for (bool isTransposed : {false, true}) {
    Variant variant{!isTransposed, isTransposed, /*subtractsMaximum=*/true, /*sumsColumns=*/false};
    Compiled code = compile(variant.text(),
                            {{"block_depth", 32}, {"block_columns", 64}, {"grain", 1}}, {{"M", 1}});
    EXPECT_TRUE(code.program.launches[0].schedule.starts_with("few rows"));
    for (auto [m, k, n] :
         {std::array{1, 1, 1}, {1, 70, 139}, {3, 31, 33}, {13, 64, 200}, {0, 5, 7}, {5, 0, 7}})
      for (int threads : {1, 3})
        variant.check(code, m, k, n, threads);
  }
}

TEST_P(Products, SplitDepth) {
  Variant variant{true, false, /*subtractsMaximum=*/false, /*sumsColumns=*/true};
  Compiled code =
      compile(variant.text(),
              {{"split_depth", 1}, {"block_depth", 32}, {"block_columns", 32}, {"grain", 1}},
              {{"M", 1}, {"N", 1}});
  EXPECT_EQ(code.program.launches.size(), 2u);
  for (auto [m, k, n] : {std::array{1, 1, 1}, {29, 333, 70}, {5, 0, 7}, {0, 99, 7}})
    for (int threads : {1, 2, 5})
      variant.check(code, m, k, n, threads);
}

TEST_P(Products, AnyNestLoadsBitsFromAnyPosition) {
  constexpr const char *kSelect = R"(
  func.func @f(%bits: !kernel.buffer<i1>, %y: !kernel.buffer<f32>) {
    kernel.launch "f" {
      kernel.nest rows [3] columns [D] {
        %bit = kernel.load %bits at O by ["3 * D", $STRIDE] : !kernel.buffer<i1>
        %out = arith.uitofp %bit : i1 to f32
        kernel.store %out, %y at 0 by [D, 1] : !kernel.buffer<f32>
      }
    }
    return
  })";
  for (auto [stride, lanes] : {std::pair{1, 4}, {1, 16}, {1, 64}, {0, 8}, {-1, 8}, {3, 16}}) {
    Compiled code =
        compile(fill(kSelect, {{"STRIDE", std::to_string(stride)}}), {{"lanes", lanes}});
    for (int64_t width : {1, 31, 64, 157}) {
      int64_t offset = width + 5;
      Fenced<uint32_t> bits =
          randomBits(offset + 6 * width + std::max(stride, 0) * (width - 1) + 1);
      Fenced<float> y(3 * width);
      code.run({bits.data(), y.data()}, {{"D", width}, {"O", offset}});
      for (int64_t index = 0; index < 3 * width; ++index)
        ASSERT_EQ(y[index],
                  bitAt(bits, offset + index / width * 3 * width + index % width * stride));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Products, processors(), nameOfProcessor);

} // namespace
} // namespace nf::test
