// Each kind of product kernel gives the right bits, with no spill and no bank conflict.
#include "ProductHarness.h"
#include "Ptxas.h"

#include <random>

namespace nf::test {
namespace {

using enum DType;
using enum Prologue;
using testing::HasSubstr;

std::string scheduleOf(const ProductCase &product) {
  Result<Program> program = compileProduct(product);
  return program ? program->launches.front().schedule : program.status().message();
}

/// Also runs the fallback. The schedule must mention `expected`.
void check(const ProductCase &product, const std::string &expected = "") {
  SCOPED_TRACE(product.str());
  Result<Program> program = compileProduct(product);
  ASSERT_TRUE(program.ok()) << program.status().message();
  const Launch &launch = program->launches.front();
  SCOPED_TRACE(launch.schedule);
  EXPECT_THAT(launch.schedule, HasSubstr(expected));
  expectRight(product, *program);
  ASSERT_EQ(launch.fallback.size(), launch.schedule.starts_with("wgmma") ? 1U : 0U);
  if (!launch.fallback.empty())
    expectRight(product, *program, /*fallsBack=*/true);
}

/// The instructions that multiply, with a type and a target that lead to them.
struct Family {
  const char *name, *unit;
  DType dtype;
  Target target;
  std::vector<int64_t> tiles;
  Precision precision = Precision::F32;

  ProductCase product(int64_t m, int64_t n, int64_t k, int64_t tile) const {
    return {.m = m,
            .n = n,
            .k = k,
            .dtype = dtype,
            .target = target,
            .schedule = {{"tile", tile}, {"wgmma", unit == std::string("wgmma")}, {"alternate", 0}},
            .precision = precision};
  }
};

void PrintTo(const Family &family, std::ostream *out) { *out << family.name; }

const Family kFamilies[] = {
    {"f32", "fma", F32, Target::SM80, {4, 16, 32, 64, 128}},
    {"f64", "fma", F64, Target::SM90A, {4, 64}},
    {"tf32", "mma.sync", F32, Target::SM90A, {16, 128, 256}, Precision::TF32},
    {"bf16", "mma.sync", BF16, Target::SM80, {16, 32, 64, 128, 256}},
    {"f16", "mma.sync", F16, Target::SM90A, {64}},
    {"wgmma_bf16", "wgmma", BF16, Target::SM90A, {64, 128, 192, 256}},
    {"wgmma_f16", "wgmma", F16, Target::SM90A, {256}},
};

class Products : public testing::TestWithParam<Family> {};
INSTANTIATE_TEST_SUITE_P(, Products, testing::ValuesIn(kFamilies),
                         [](const auto &info) { return info.param.name; });

TEST_P(Products, TakeEachOrientationWithNoBankConflict) {
  for (int64_t tile : GetParam().tiles) {
    for (int orientation = 0; orientation < 4; ++orientation) {
      ProductCase product = GetParam().product(tile + 8, 72, tile <= 32 ? 1160 : 328, tile);
      product.left.isTransposed = orientation % 2 != 0;
      product.right.isTransposed = orientation / 2 != 0;
      SCOPED_TRACE(product.str());
      Result<Program> program = compileProduct(product);
      ASSERT_TRUE(program.ok()) << program.status().message();
      EXPECT_THAT(program->launches.front().schedule, testing::StartsWith(GetParam().unit));
      std::vector<sim::LaunchCounts> counts = expectRight(product, *program);
      ASSERT_EQ(counts.size(), 1U);
      for (const sim::LineConflicts &line : counts.front().conflictsByLine)
        EXPECT_THAT(line.text, HasSubstr("st.shared")) << "only the sums' stores may conflict";
      if (GetParam().unit != std::string("fma"))
        EXPECT_EQ(counts.front().bankConflicts, 0U);
    }
  }
}

TEST_P(Products, MaskAnOperandAndSumItsRows) {
  for (int64_t tile : {GetParam().tiles.front(), GetParam().tiles.back()}) {
    ProductCase forInput = GetParam().product(tile + 9, 40, 200, tile);
    forInput.left.prologue = Masked;
    check(forInput, GetParam().unit);
    ProductCase forWeight = GetParam().product(tile + 8, 136, 203, tile);
    forWeight.left = {.isTransposed = true};
    forWeight.right = {.isTransposed = true, .prologue = Masked};
    check(forWeight, GetParam().unit);
    forWeight.schedule["splits"] = 3;
    check(forWeight, "split depth");
  }
}

TEST_P(Products, SweepStatisticsForAGatedPair) {
  for (int64_t tile : {GetParam().tiles.front(), GetParam().tiles.back()}) {
    ProductCase product = GetParam().product(tile + 8, 136, 136, tile);
    product.isGated = true;
    check(product, GetParam().unit);
    for (bool isTransposed : {false, true}) {
      product.left = {isTransposed, Centred};
      check(product);
    }
  }
}

TEST_P(Products, TakeSizesOfZero) {
  for (auto [m, n, k] : {std::array{0, 8, 8}, {8, 0, 8}, {8, 8, 0}}) {
    ProductCase product = GetParam().product(m, n, k, GetParam().tiles.back());
    product.areSizesOpen = true;
    check(product);
    product.left.prologue = product.right.prologue = Masked;
    check(product);
    product.schedule["splits"] = 2;
    check(product);
  }
}

TEST_P(Products, SpillNothing) {
  if (!hasPtxas())
    GTEST_SKIP() << "ptxas was not found";
  for (int64_t tile : GetParam().tiles) {
    ProductCase plain = GetParam().product(4096, 4096, 4096, tile);
    ProductCase forInput = plain, forWeight = plain, gated = plain, odd = plain;
    plain.right.isTransposed = true;
    forInput.left.prologue = Masked;
    forWeight.left = {.isTransposed = true};
    forWeight.right = {.isTransposed = true, .prologue = Masked};
    forWeight.k = 4099;
    ProductCase withBias = forWeight;
    withBias.right.prologue = Summed;
    gated.isGated = true;
    gated.left.prologue = Centred;
    odd.n = odd.k = 4099;
    for (const ProductCase &product : {plain, forInput, forWeight, withBias, gated, odd}) {
      Result<Program> program = compileProduct(product);
      ASSERT_TRUE(program.ok()) << program.status().message();
      EXPECT_EQ(complaintsOfPtxas(*program, /*mayUseLocalMemory=*/false), "")
          << product.str() << ": " << program->launches.front().schedule;
    }
  }
}

TEST(AnyProducts, ShareTheRightOperandInACluster) {
  for (bool isTransposed : {false, true}) {
    ProductCase product{.m = 328, .n = 264, .k = 328, .right = {isTransposed}};
    product.schedule = {{"tile", 256}, {"multicast", 1}, {"alternate", 0}};
    check(product, "multicast");
    product.left.prologue = Masked;
    check(product, "multicast");
  }
}

TEST(AnyProducts, SumRowsFromTheSlotsThatTMAFills) {
  for (int64_t tile : {64, 128, 192, 256}) {
    for (bool isTransposed : {false, true}) {
      ProductCase product{.m = 136, .n = 264, .k = 328, .right = {isTransposed, Summed}};
      product.schedule = {{"tile", tile}, {"wgmma", 1}};
      check(product, "TMA and TMA");
      product.left = {!isTransposed, Summed};
      product.schedule["splits"] = isTransposed ? 2 : 1;
      check(product, "TMA and TMA");
    }
  }
}

TEST(AnyProducts, AlternateBetweenConsumers) {
  // Depths of no step, of fewer steps than slots, and of more than two rounds of them.
  for (int64_t k : {0, 72, 840}) {
    ProductCase product{.m = 328, .n = 264, .k = k, .isGated = k == 72, .areSizesOpen = true};
    for (int64_t multicast : {0, 1}) {
      product.schedule = {{"tile", 256}, {"multicast", multicast}};
      check(product, "alternating");
    }
  }
}

TEST(AnyProducts, FallBackFromWgmmaWithFewRowsAndASplitDepth) {
  check({.m = 3, .n = 40, .k = 328, .schedule = {{"wgmma", 1}, {"splits", 2}}}, "wgmma");
}

TEST(AnyProducts, ReadOperandsThatDoNotMove) {
  for (int64_t tile : {16, 256}) {
    ProductCase product{.m = 40, .n = 40, .k = 72, .schedule = {{"tile", tile}}};
    // All rows of the left operand are one, and all of the right one's depth.
    product.left = {.prologue = Masked, .padding = -product.k};
    product.right = {.isTransposed = true, .padding = -product.n};
    check(product);
  }
}

TEST(AnyProducts, AreRightAtRandom) {
  const char *rounds = std::getenv("NORMFUSE_PTX_ROUNDS");
  std::mt19937 random(1);
  auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int round = 0; round < (rounds ? std::atoi(rounds) : 40) && !HasFailure(); ++round) {
    const Family &family = kFamilies[below(std::size(kFamilies))];
    int64_t unit = below(3) == 0 ? 1 : 8, tile = family.tiles[below(std::ssize(family.tiles))];
    auto size = [&](int64_t limit) { return unit * (1 + below(limit / unit)); };
    ProductCase product = family.product(size(2 * tile + 8), size(150), size(200), tile);
    for (ProductOperand *operand : {&product.left, &product.right})
      *operand = {.isTransposed = below(2) == 0,
                  .prologue = below(2) == 0 ? None : static_cast<Prologue>(below(5)),
                  .offset = below(4) == 0 ? size(16) : 0,
                  .padding = below(4) == 0 ? size(16) : 0,
                  .isReversed = below(8) == 0,
                  .isShared = below(4) == 0};
    product.isGated = below(4) == 0;
    product.batches = below(4) == 0 ? 3 : 1;
    product.outerDepth = below(4) == 0 ? 2 : 1;
    product.areSizesOpen = below(3) == 0;
    for (auto [name, values] : {std::pair("splits", 4), {"stages", 4}})
      if (below(4) == 0)
        product.schedule[name] = 1 + below(values);
    product.schedule["multicast"] = below(3) == 0;
    product.schedule["alternate"] = below(2);
    check(product);
  }
}

TEST(ProductSchedule, FollowsTheShape) {
  EXPECT_THAT(scheduleOf({1, 4096, 4096}), HasSubstr("mma.sync, 16x32x256 tiles, 1x1x8 warps"));
  EXPECT_THAT(scheduleOf({1, 4096, 4096, F32}), HasSubstr("fma, 4x32x128"));
  EXPECT_THAT(scheduleOf({64, 4096, 4096}), HasSubstr("mma.sync, 32x32x128"));
  EXPECT_THAT(scheduleOf({4096, 4096, 512}), HasSubstr("alternating"));
  EXPECT_THAT(scheduleOf({4096, 4096, 4096}), HasSubstr("wgmma, 128x256x64"));
  EXPECT_THAT(scheduleOf({4096, 4096, 4096, BF16, Target::SM80}),
              HasSubstr("mma.sync, 128x256x64"));
  EXPECT_THAT(scheduleOf({4096, 4096, 4096, F32}), HasSubstr("fma, 128x128x16"));
}

TEST(ProductSchedule, NarrowsItsTilesToFillAWave) {
  EXPECT_THAT(scheduleOf({3072, 768, 8192}), HasSubstr("128x192x64"));
  EXPECT_THAT(scheduleOf({2048, 1024, 4096}), HasSubstr("128x128x64"));
  EXPECT_THAT(scheduleOf({1024, 1024, 4096}), HasSubstr("128x64x64"));
  EXPECT_THAT(scheduleOf({65536, 768, 4096}), HasSubstr("128x256x64"));
  EXPECT_THAT(scheduleOf({65536, 128, 4096}), HasSubstr("128x128x64"));
}

TEST(ProductSchedule, SplitsOnlyTheSamplesOfAWeightsGradient) {
  ProductCase product{256, 256, 65536};
  EXPECT_THAT(scheduleOf(product), testing::Not(HasSubstr("split")));
  product.left.isTransposed = product.right.isTransposed = true;
  EXPECT_THAT(scheduleOf(product), HasSubstr("split"));
}

} // namespace
} // namespace nf::test
