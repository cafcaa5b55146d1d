// Runs chains for each generation of x86-64, between unreadable pages, against plain loops.
#include "Fixture.h"

#include <cmath>
#include <numeric>

namespace nf::test {
namespace {

constexpr int64_t kKeyWidth = 21, kValueWidth = 35;

// Bytes hide some elements, and the weights are then scaled by their column and by their score.
constexpr const char *kSoftmax = R"(
func.func @f(%q: !kernel.buffer<f32>, %k: !kernel.buffer<f32>, %v: !kernel.buffer<f32>,
             %shown: !kernel.buffer<i8>, %y: !kernel.buffer<f32>, %statistics: !kernel.buffer<f32>) {
  kernel.launch "f" {
    kernel.chain $DIAGONAL {
      kernel.matrix %q at 0 by ["21 * G * M", "21 * M", 21, 0] width 21 step 1 : !kernel.buffer<f32>
      kernel.matrix %k at 0 by ["21 * N", 0, 0, 21] width 21 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [B, G, M] columns [N] batch_axes 1 {
        %score = kernel.sum 0 : f32
        %byte = kernel.load %shown at 0 by [0, 0, N, 1] : !kernel.buffer<i8>
        %zero = arith.constant 0 : i8
        %isShown = arith.cmpi ne, %byte, %zero : i8
        %none = arith.constant 0xFF800000 : f32
        %value = arith.select %isShown, %score, %none : f32
        %weight = kernel.weight %value : f32
        %column = kernel.index at 1 by [0, 0, 0, 1]
        %number = arith.sitofp %column : i64 to f32
        %factor = arith.divf %score, %number : f32
        %feed = arith.mulf %weight, %factor : f32
        kernel.feed %feed : f32
      }
      kernel.matrix %v at 0 by ["35 * N", 0, 0, 35] width 35 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [B, G, M] columns [35] {
        %sum = kernel.sum 0 : f32
        %largest = kernel.statistic max : f32
        %total = kernel.statistic sum : f32
        kernel.store %sum, %y at 0 by ["35 * G * M", "35 * M", 35, 1] : !kernel.buffer<f32>
        kernel.store %largest, %statistics at 0 by ["2 * G * M", "2 * M", 2, 0] : !kernel.buffer<f32>
        kernel.store %total, %statistics at 1 by ["2 * G * M", "2 * M", 2, 0] : !kernel.buffer<f32>
      }
    }
  }
  return
})";

// As a backward pass: two scores, a value for each row, and three outputs, of which one is added
// to.
constexpr const char *kBothWays = R"(
func.func @f(%q: !kernel.buffer<f32>, %k: !kernel.buffer<f32>, %v: !kernel.buffer<f32>,
             %dy: !kernel.buffer<f32>, %shifts: !kernel.buffer<f32>, %dq: !kernel.buffer<f32>,
             %dk: !kernel.buffer<f32>, %dv: !kernel.buffer<f32>) {
  kernel.launch "f" {
    kernel.chain $DIAGONAL {
      kernel.matrix %q at 0 by ["21 * G * M", "21 * M", 21, 0] width 21 step 1 : !kernel.buffer<f32>
      kernel.matrix %k at 0 by ["21 * N", 0, 0, 21] width 21 step 1 along_columns : !kernel.buffer<f32>
      kernel.matrix %dy at 0 by ["35 * G * M", "35 * M", 35, 0] width 35 step 1 : !kernel.buffer<f32>
      kernel.matrix %v at 0 by ["35 * N", 0, 0, 35] width 35 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [B, G, M] columns [N] batch_axes 1 {
        %first = kernel.sum 0 : f32
        %second = kernel.sum 1 : f32
        %shift = kernel.load %shifts at 0 by ["G * M", M, 1, 0] : !kernel.buffer<f32>
        %p = arith.subf %first, %shift : f32
        %ds = arith.addf %p, %second : f32
        kernel.feed %ds : f32
        kernel.feed %p : f32
        kernel.feed %ds : f32
      }
      kernel.matrix %k at 0 by ["21 * N", 0, 0, 21] width 21 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [B, G, M] columns [21] {
        %sum = kernel.sum 0 : f32
        kernel.store %sum, %dq at 0 by ["21 * G * M", "21 * M", 21, 1] : !kernel.buffer<f32>
      }
      kernel.matrix %dy at 0 by ["35 * G * M", "35 * M", 35, 0] width 35 step 1 : !kernel.buffer<f32>
      kernel.nest rows [B, N] columns [35] {
        %sum = kernel.sum 0 : f32
        %old = kernel.load %dv at 0 by ["35 * N", 35, 1] : !kernel.buffer<f32>
        %new = arith.addf %old, %sum : f32
        kernel.store %new, %dv at 0 by ["35 * N", 35, 1] : !kernel.buffer<f32>
      }
      kernel.matrix %q at 0 by ["21 * G * M", "21 * M", 21, 0] width 21 step 1 : !kernel.buffer<f32>
      kernel.nest rows [B, N] columns [21] {
        %sum = kernel.sum 0 : f32
        kernel.store %sum, %dk at 0 by ["21 * N", 21, 1] : !kernel.buffer<f32>
      }
    }
  }
  return
})";

std::string withDiagonal(const char *text, bool hasDiagonal) {
  return fill(text, {{"DIAGONAL", hasDiagonal ? R"(diagonal "D - 1000")" : ""}});
}

/// Their sums are exact in any order.
Fenced<float> wholeNumbers(size_t count) {
  Fenced<float> values = noise<float>(count);
  for (float &value : values)
    value = std::round(2 * value);
  return values;
}

double dot(const float *a, const float *b, int64_t width) {
  return std::inner_product(a, a + width, b, 0.0);
}

template <typename T>
void addScaled(T *to, double factor, const float *from, int64_t width) {
  for (int64_t index = 0; index < width; ++index)
    to[index] += factor * from[index];
}

struct Case {
  int64_t batch, group, m, n, diagonal;

  int64_t rows() const { return batch * group * m; }
  int64_t columnsOf(int64_t row, bool hasDiagonal) const {
    return hasDiagonal ? std::clamp<int64_t>(row % m + diagonal + 1, 0, n) : n;
  }
  int64_t keyOf(int64_t row, int64_t column) const { return row / (group * m) * n + column; }
  SymbolValues sizes() const {
    return {{"B", batch}, {"G", group}, {"M", m}, {"N", n}, {"D", diagonal + 1000}};
  }

  void checkSoftmax(const Compiled &code, bool hasDiagonal, int threads) const {
    SCOPED_TRACE(testing::PrintToString(sizes()) + " on " + std::to_string(threads));
    Fenced<float> q = noise<float>(rows() * kKeyWidth), k = noise<float>(batch * n * kKeyWidth);
    Fenced<float> v = noise<float>(batch * n * kValueWidth);
    Fenced<float> y(rows() * kValueWidth), statistics(2 * rows());
    Fenced<uint8_t> shown(m * n);
    for (int64_t index = 0; index < m * n; ++index)
      shown[index] = index / n != 2 && index % 7 != 3 && (index / n != 3 || index % n > 70);
    code.run({q.data(), k.data(), v.data(), shown.data(), y.data(), statistics.data()}, sizes(),
             threads);

    for (int64_t row = 0; row < rows(); ++row) {
      std::map<int64_t, double> scores;
      double largest = -std::numeric_limits<double>::infinity(), total = 0;
      for (int64_t column = 0; column < columnsOf(row, hasDiagonal); ++column)
        if (shown[row % m * n + column] != 0) {
          scores[column] = dot(&q[row * kKeyWidth], &k[keyOf(row, column) * kKeyWidth], kKeyWidth);
          largest = std::max(largest, scores[column]);
        }
      std::vector<double> wanted(kValueWidth);
      for (auto [column, score] : scores) {
        double weight = std::exp(score - largest);
        total += weight;
        addScaled(wanted.data(), weight * score / static_cast<double>(column + 1),
                  &v[keyOf(row, column) * kValueWidth], kValueWidth);
      }
      ASSERT_NEAR(std::exp(statistics[2 * row]), std::exp(largest), 1e-5 * std::exp(largest))
          << row;
      ASSERT_NEAR(statistics[2 * row + 1], total, 1e-5 * total) << row;
      for (int64_t index = 0; index < kValueWidth; ++index)
        ASSERT_NEAR(y[row * kValueWidth + index], wanted[index], 1e-5) << row;
    }
  }

  void checkBothWays(const Compiled &code, bool hasDiagonal, int threads) const {
    SCOPED_TRACE(testing::PrintToString(sizes()) + " on " + std::to_string(threads));
    Fenced<float> q = wholeNumbers(rows() * kKeyWidth), k = wholeNumbers(batch * n * kKeyWidth);
    Fenced<float> v = wholeNumbers(batch * n * kValueWidth),
                  dy = wholeNumbers(rows() * kValueWidth);
    Fenced<float> shifts = wholeNumbers(rows()), dq(q.size()), dk(k.size()),
                  dv = wholeNumbers(v.size());
    std::vector<float> wantedQ(q.size()), wantedK(k.size()), wantedV = dv.copy();
    code.run(
        {q.data(), k.data(), v.data(), dy.data(), shifts.data(), dq.data(), dk.data(), dv.data()},
        sizes(), threads);

    for (int64_t row = 0; row < rows(); ++row)
      for (int64_t column = 0; column < columnsOf(row, hasDiagonal); ++column) {
        int64_t key = keyOf(row, column);
        double p = dot(&q[row * kKeyWidth], &k[key * kKeyWidth], kKeyWidth) - shifts[row];
        double ds = p + dot(&dy[row * kValueWidth], &v[key * kValueWidth], kValueWidth);
        addScaled(&wantedQ[row * kKeyWidth], ds, &k[key * kKeyWidth], kKeyWidth);
        addScaled(&wantedK[key * kKeyWidth], ds, &q[row * kKeyWidth], kKeyWidth);
        addScaled(&wantedV[key * kValueWidth], p, &dy[row * kValueWidth], kValueWidth);
      }
    EXPECT_EQ(dq.copy(), wantedQ);
    EXPECT_EQ(dk.copy(), wantedK);
    EXPECT_EQ(dv.copy(), wantedV);
  }
};

constexpr Case kCases[] = {{1, 1, 1, 1, 0},      {3, 1, 33, 65, 32},  {1, 2, 131, 131, 0},
                           {2, 3, 70, 9, -61},   {1, 5, 7, 300, 293}, {1, 1, 64, 128, -5},
                           {2, 1, 17, 99, -900}, {1, 1, 40, 97, 900}, {0, 2, 5, 5, 0},
                           {2, 0, 5, 5, 0},      {2, 2, 0, 70, 70},   {2, 2, 5, 0, -5}};

class Chains : public OnEachProcessor {};

TEST_P(Chains, Softmax) {
  for (bool hasDiagonal : {false, true}) {
    Compiled code = compile(withDiagonal(kSoftmax, hasDiagonal), {{"region", 64}, {"grain", 1}});
    EXPECT_TRUE(code.program.launches[0].schedule.starts_with("packed"));
    for (const Case &one : kCases)
      for (int threads : {1, 5})
        one.checkSoftmax(code, hasDiagonal, threads);
  }
}

TEST_P(Chains, SoftmaxOfFewRows) {
  for (bool hasDiagonal : {false, true}) {
    Compiled code = compile(withDiagonal(kSoftmax, hasDiagonal),
                            {{"block_columns", 32}, {"grain", 1}}, {{"M", 1}});
    EXPECT_TRUE(code.program.launches[0].schedule.starts_with("chain of few rows"));
    for (const Case &one : kCases)
      for (int threads : {1, 7})
        one.checkSoftmax(code, hasDiagonal, threads);
  }
}

TEST_P(Chains, SumsBothWays) {
  for (bool hasDiagonal : {false, true}) {
    Compiled code = compile(withDiagonal(kBothWays, hasDiagonal), {{"region", 64}, {"grain", 1}});
    for (const Case &one : kCases)
      for (int threads : {1, 2, 7})
        one.checkBothWays(code, hasDiagonal, threads);
  }
}

INSTANTIATE_TEST_SUITE_P(, Chains, processors(), nameOfProcessor);

} // namespace
} // namespace nf::test
