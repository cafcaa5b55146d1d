// Products that Triton wrote. They hold the simulator's fragment layouts, swizzles and descriptors
// to those of a compiler that is known to run on cards.
#include "Gpu.h"
#include "Toolkit.h"

#include "normfuse/Support/DType.h"

#include <random>
#include <regex>

namespace nf::sim::test {
namespace {

/// No tile divides all three.
constexpr int kM = 144, kN = 176, kK = 208;

/// The target, the type, which factors are transposed, how tiles are fetched, the tile, and the
/// warps. A left factor that is doubled first passes through registers.
const std::vector<std::string> kProducts = {
    "sm80_f16_NN_pointers_64x64x32_4",     "sm80_f16_NT_pointers_64x32x64_4",
    "sm80_f16_TN_pointers_32x32x16_2",     "sm80_f16_TT_pointers_64x64x32_4",
    "sm80_bf16_NN_pointers_32x16x16_1",    "sm80_bf16_NT_pointers_64x64x32_4",
    "sm80_bf16_TN_pointers_128x64x32_8",   "sm80_bf16_TT_pointers_32x64x64_4",
    "sm80_tf32_NN_pointers_32x32x16_4",    "sm80_tf32_NT_pointers_64x32x32_4",
    "sm80_tf32_TN_pointers_32x32x16_2",    "sm80_tf32_TT_pointers_32x32x32_4",

    "sm90_f16_NN_maps_64x128x64_4",        "sm90_f16_NT_maps_64x32x32_4",
    "sm90_f16_TN_maps_64x16x16_4",         "sm90_f16_TT_maps_128x64x16_8",
    "sm90_bf16_NN_maps_64x32x16_4",        "sm90_bf16_NT_maps_128x128x64_8",
    "sm90_bf16_TN_maps_128x64x32_4",       "sm90_bf16_TT_maps_64x16x32_4",
    "sm90_tf32_NN_maps_64x32x16_4",        "sm90_tf32_NT_maps_64x64x32_4",
    "sm90_tf32_TN_maps_64x16x8_4",         "sm90_tf32_TT_maps_64x32x16_4",
    "sm90_f16_NN_maps_64x64x32_4_doubled", "sm90_tf32_NT_maps_64x32x16_4_doubled",
    "sm90_bf16_NN_pointers_64x64x32_4",    "sm90_f16_TT_pointers_64x32x64_4",
};

/// Small whole numbers, whose products add up exactly in any order.
struct Matrix {
  DType dtype;
  int rows, columns;
  bool isTransposed = false;
  std::vector<std::byte> bytes = std::vector<std::byte>(rows * columns * byteWidth(dtype));
  std::vector<int> values = std::vector<int>(rows * columns);

  size_t offsetOf(int row, int column) const {
    return (isTransposed ? column * rows + row : row * columns + column) * byteWidth(dtype);
  }
  void fill(std::minstd_rand &random) {
    for (int i = 0; i < rows * columns; ++i) {
      values[i] = static_cast<int>(random() % 7) - 3;
      storeElement(dtype, &bytes[offsetOf(i / columns, i % columns)], values[i]);
    }
  }
};

struct Product {
  DType dtype;
  bool flipsLeft, flipsRight, hasMaps, isDoubled;
  Shape shape;
  int tileM, tileN, tileK;

  explicit Product(const std::string &name) {
    std::smatch part;
    std::regex_match(name, part,
                     std::regex(R"(sm\d+_(\w+)_(.)(.)_(\w+)_(\d+)x(\d+)x(\d+)_(\d)(_doubled)?)"));
    dtype = parseDType(part.str(1)).value_or(DType::F32);
    flipsLeft = part[2] == "T";
    flipsRight = part[3] == "T";
    hasMaps = part[4] == "maps";
    tileM = std::stoi(part[5]);
    tileN = std::stoi(part[6]);
    tileK = std::stoi(part[7]);
    isDoubled = part[9].matched;
    shape = {{(kM + tileM - 1U) / tileM, (kN + tileN - 1U) / tileN}, {32U * std::stoi(part[8])}};
  }
};

void expectProduct(const Matrix &a, const Matrix &b, const Matrix &c, int scale) {
  const int *left = a.values.data(), *right = b.values.data();
  for (int row = 0; row < kM; ++row) {
    for (int column = 0; column < kN; ++column) {
      int sum = 0;
      for (int k = 0; k < kK; ++k)
        sum += left[row * kK + k] * right[k * kN + column];
      ASSERT_EQ(loadElement(c.dtype, &c.bytes[c.offsetOf(row, column)]),
                roundTo(c.dtype, scale * sum))
          << "at row " << row << ", column " << column;
    }
  }
}

/// Reads the swizzle and the box that Triton chose from `facts`.
cuda::EncodedTensorMap mapOf(const Gpu &gpu, const Matrix &matrix, cuda::DevicePointer data,
                             std::istream &facts) {
  uint64_t inner = matrix.isTransposed ? matrix.rows : matrix.columns;
  Tiling tiling{.type = matrix.dtype == DType::F32 ? cuda::TensorMapType::F32
                                                   : cuda::TensorMapType::U16,
                .sizes = {inner, matrix.values.size() / inner},
                .byteStrides = {inner * byteWidth(matrix.dtype)},
                .box = {0, 0}};
  int swizzle = 0;
  facts >> swizzle >> tiling.box[1] >> tiling.box[0];
  tiling.swizzle = static_cast<cuda::TensorMapSwizzle>(swizzle);
  cuda::EncodedTensorMap map{};
  gpu.check(gpu.encode(map, data, tiling));
  return map;
}

class Triton : public testing::TestWithParam<std::string> {};

TEST_P(Triton, MultipliesAsTheHostDoes) {
  static const std::optional<std::map<std::string, std::string>> kCompiled =
      compileWithTriton(kProducts);
  if (!kCompiled)
    GTEST_SKIP() << "the build's Python has no Triton";
  std::string ptx = kCompiled->at(GetParam());
  Product product(GetParam());
  std::minstd_rand random;
  Matrix a{product.dtype, kM, kK, product.flipsLeft}, b{product.dtype, kK, kN, product.flipsRight};
  Matrix c{product.dtype, kM, kN};
  a.fill(random);
  b.fill(random);

  for (Venue venue : venues()) {
    Gpu gpu(venue);
    ASSERT_EQ(gpu.load(ptx), cuda::Code::Success) << gpu.driver().lastErrorDetail();
    std::istringstream facts(ptx.substr(2));
    facts >> product.shape.sharedBytes;
    const char *kernel = product.hasMaps ? "by_maps" : "by_pointers";
    gpu.allowSharedBytes(kernel, product.shape.sharedBytes);
    cuda::DevicePointer left = gpu.upload(a.bytes), right = gpu.upload(b.bytes);
    cuda::DevicePointer result = gpu.allocate(c.bytes.size()), noScratch = 0;
    if (product.hasMaps) {
      std::array maps{mapOf(gpu, a, left, facts), mapOf(gpu, b, right, facts),
                      mapOf(gpu, c, result, facts)};
      // Each map is followed by its sizes and strides, which these kernels do not read.
      gpu.run(kernel, product.shape, maps[0], 0, 0, 0L, 0L, maps[1], 0, 0, 0L, 0L, maps[2], 0, 0,
              0L, 0L, kM, kN, kK, noScratch, noScratch);
    } else {
      gpu.run(kernel, product.shape, left, right, result, kM, kN, kK, noScratch, noScratch);
    }
    c.bytes = gpu.download<std::byte>(result, c.bytes.size());
    expectProduct(a, b, c, product.isDoubled ? 2 : 1);
  }
}

INSTANTIATE_TEST_SUITE_P(Products, Triton, testing::ValuesIn(kProducts),
                         [](const auto &info) { return info.param; });

} // namespace
} // namespace nf::sim::test
