// The choices of the schedule, with no code emitted.
#include "Harness.h"

#include "Target/CPU/Division.h"

#include <gmock/gmock.h>

namespace nf::cpu {
namespace {

using testing::HasSubstr;

constexpr const char *kNest = R"(
func.func @f(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>, %h: !kernel.buffer<bf16>) {
  kernel.launch "f" {
    kernel.nest rows [N] columns [$D] $WORKERS {
      %v = kernel.load %x at 0 by [$D, 1] : !kernel.buffer<f32>
      $BODY
    }
  }
  return
})";
constexpr const char *kCopy = "kernel.store %v, %y at 0 by [$D, 1] : !kernel.buffer<f32>";
constexpr const char *kScale = R"(
  %sum = kernel.reduce sum %v : f32
  %out = arith.mulf %v, %sum : f32
  kernel.store %out, %y at 0 by [$D, 1] : !kernel.buffer<f32>)";
constexpr const char *kSoftmax = R"(
  %max = kernel.reduce max %v : f32
  %shifted = arith.subf %v, %max : f32
  %e = math.exp %shifted : f32
  %sum = kernel.reduce sum %e : f32
  %out = arith.mulf %e, %sum : f32
  kernel.store %out, %y at 0 by [$D, 1] : !kernel.buffer<f32>)";
constexpr const char *kRound = R"(
  %out = arith.truncf %v : f32 to bf16
  kernel.store %out, %h at 0 by [$D, 1] : !kernel.buffer<bf16>)";
constexpr const char *kAddToResult = R"(
  %old = kernel.load %y at 0 by [$D, 1] : !kernel.buffer<f32>
  %out = arith.addf %old, %v : f32
  kernel.store %out, %y at 0 by [$D, 1] : !kernel.buffer<f32>)";
constexpr const char *kColumnSums = "kernel.accumulate sum %v, %y : !kernel.buffer<f32>";

/// A schedule, with the IR that it points into.
struct Chosen : Schedule {
  Chosen(const std::string &body, const Size &width, const char *cpu = "x86-64-v4",
         const SymbolValues &example = {})
      : facts({}, example) {
    const char *workers = body == kColumnSums ? "workers \"W\"" : "";
    module =
        test::parse(test::fill(kNest, {{"BODY", body}, {"D", width.str()}, {"WORKERS", workers}}));
    module->walk([&](kernel::NestOp op) { nest.emplace(op); });
    Schedule::operator=(chooseSchedule(*nest, *Processor::named(cpu), facts, {}));
  }

  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::optional<Nest> nest;
  SizeFacts facts;
};

int64_t at(const Size &size, int64_t rows, int64_t threads = 8) {
  return size.evaluate({{"N", rows}, {kThreadsSymbol, threads}}).value();
}

TEST(Schedule, AReductionsTreeDependsOnNoProcessorOrWidth) {
  int slots = Chosen(kScale, 4096).sweeps.front().slots;
  for (const char *cpu : {"x86-64", "x86-64-v3", "x86-64-v4"})
    for (const Size &width : {Size(64), Size(100), Size::symbol("D")})
      EXPECT_EQ(Chosen(kScale, width, cpu).sweeps.front().slots, slots);
}

TEST(Schedule, APackIsARegisterOfResults) {
  EXPECT_EQ(Chosen(kCopy, 4096, "x86-64-v3").sweeps.back().lanes, 8);
  EXPECT_EQ(Chosen(kCopy, 4096).sweeps.back().lanes, 16);
  EXPECT_EQ(Chosen(kRound, 4096).sweeps.back().lanes, 32);
}

TEST(Schedule, LongChainsGetWidePacksUnlessLanesWouldIdle) {
  const std::string body = std::string("%t = math.tanh %v : f32\n") +
                           "kernel.store %t, %y at 0 by [$D, 1] : !kernel.buffer<f32>";
  EXPECT_EQ(Chosen(body, 4096).sweeps.back().lanes, 64);
  EXPECT_EQ(Chosen(body, 96).sweeps.back().lanes, 32);
  EXPECT_EQ(Chosen(body, 80).sweeps.back().lanes, 16);
  EXPECT_EQ(Chosen(body, 5).sweeps.back().lanes, 8);
}

TEST(Schedule, OnlyDearValuesAreKeptAndOnlyIfTheyFit) {
  EXPECT_EQ(Chosen(kSoftmax, 4096).kept.size(), 1u);
  EXPECT_TRUE(Chosen(kScale, 4096).kept.empty());
  EXPECT_TRUE(Chosen(kSoftmax, 100000).kept.empty());
}

TEST(Schedule, TheStackIsUsedAtAnOpenWidthOnlyUnderAGuard) {
  Size width = Size::symbol("D");
  EXPECT_TRUE(Chosen(kSoftmax, width).kept.empty());
  EXPECT_EQ(Chosen(kColumnSums, width).partialElements, 0);

  Chosen sums(kColumnSums, width, "x86-64-v4", {{"D", 100}});
  ASSERT_GE(sums.partialElements, 100);
  EXPECT_FALSE(sums.facts.guards().front().holds({{"D", sums.partialElements + 1}}));
}

TEST(Schedule, NoChoiceIsGuardedOnTheRows) {
  for (const char *body : {kCopy, kSoftmax, kColumnSums})
    EXPECT_TRUE(Chosen(body, 768, "x86-64-v4", {{"N", 10}}).facts.guards().empty());
}

TEST(Schedule, ShortRowsWithChainedReductionsGoInBands) {
  EXPECT_EQ(Chosen(kSoftmax, 128).band, 8);
  EXPECT_EQ(Chosen(kSoftmax, 4096).band, 1);
  EXPECT_EQ(Chosen(kScale, 128).band, 1);
}

TEST(Schedule, TheSweepsTogetherPrefetchOneWholeRow) {
  Chosen softmax(kSoftmax, 1024);
  EXPECT_EQ(softmax.prefetch.axis, 0u);
  int next = 0;
  for (const SweepSchedule &sweep : softmax.sweeps) {
    EXPECT_EQ(sweep.firstPart, next);
    next += sweep.parts;
  }
  EXPECT_EQ(next, kPrefetchParts);
  EXPECT_EQ(at(softmax.prefetch.distance, 10000), 3);
  EXPECT_EQ(at(softmax.prefetch.distance, 1), 0);
}

TEST(Schedule, AVeryLongRowIsPrefetchedAlongItself) {
  EXPECT_EQ(Chosen(kScale, 100000).prefetch.axis, 1u);
}

TEST(Schedule, OnlyLargeResultsThatAreNotReadAreStreamed) {
  Chosen scale(kScale, 4096);
  EXPECT_EQ(at(scale.streams, 4096), 1);
  EXPECT_EQ(at(scale.streams, 64), 0);
  EXPECT_TRUE(Chosen(kAddToResult, 4096).streamed.empty());
}

TEST(Schedule, ThreadsGrowWithTheWork) {
  Chosen scale(kScale, 4096);
  Size threads = divide(*scale.nest, scale, {}).threads;
  EXPECT_EQ(at(threads, 0), 1);
  EXPECT_EQ(at(threads, 4), 1);
  EXPECT_EQ(at(threads, 4096), 8);
}

TEST(Division, WithNoReductionAlongRowsTheWorkersIgnoreTheThreads) {
  Chosen sums(kColumnSums, 4096);
  Division division = divide(*sums.nest, sums, {});
  EXPECT_EQ(at(division.workers, 0), 1);
  for (int64_t rows : {200, 5000, 100000})
    EXPECT_EQ(at(division.workers, rows, 1), at(division.workers, rows, 7));
  EXPECT_EQ(at(division.tasks, 200, 4), 4) << "the columns are shared instead";
}

TEST(Division, PartialSumsAreFewButNoneIsLong) {
  Chosen narrow(kColumnSums, 128), wide(kColumnSums, 100000);
  Size workers = divide(*narrow.nest, narrow, {}).workers;
  EXPECT_LE(at(workers, 1 << 20), 128);
  EXPECT_GE(at(workers, 1 << 30) * kBlockRows * kBlockRows, 1 << 30);
  ASSERT_TRUE(wide.accumulatesInPlace);
  EXPECT_GE(at(divide(*wide.nest, wide, {}).workers, 1 << 20) * kBlockRows, 1 << 20);
}

TEST(Schedule, DearValuesOfTheColumnsAloneAreComputedOnce) {
  Chosen chosen(R"(
    %variance = kernel.load %y at 0 by [0, 1] : !kernel.buffer<f32>
    %scale = math.rsqrt %variance : f32
    %out = arith.mulf %v, %scale : f32
    kernel.store %out, %x at 0 by [$D, 1] : !kernel.buffer<f32>)",
                64);
  EXPECT_EQ(chosen.prelude.work.ops.size(), 2u);
  EXPECT_LT(chosen.sweeps.front().work.cost, 8);
}

TEST(Schedule, RunsAreCutWhereAWindowOpensOnAWholeRegister) {
  auto cutsAt = [](const std::string &edge) {
    return Chosen(test::fill(R"(
      %place = kernel.index at -$EDGE by [0, 1]
      %length = arith.constant 1000 : i64
      %inside = arith.cmpi ult, %place, %length : i64
      %other = arith.negf %v : f32
      %out = arith.select %inside, %v, %other : f32
      kernel.store %out, %y at 0 by [$D, 1] : !kernel.buffer<f32>)",
                             {{"EDGE", edge}}),
                  80)
        .sweeps.front()
        .cuts;
  };
  EXPECT_THAT(cutsAt("40"), testing::ElementsAre(0, 40, 80));
  EXPECT_TRUE(cutsAt("41").empty());
}

TEST(Overrides, MistakesAreNamed) {
  EXPECT_THAT(Overrides::parse({{"lane", 8}}).status().message(),
              HasSubstr("no choice 'lane'; it has lanes, unroll"));
  EXPECT_THAT(Overrides::parse({{"lanes", 12}}).status().message(),
              HasSubstr("'lanes' must be a power of two from 4 to 64, not 12"));
}

TEST(Processor, FeaturesFollowTheName) {
  EXPECT_EQ(Processor::named("x86-64")->features([](std::string_view) { return false; }), "");
  EXPECT_TRUE(Processor::named("znver3")->has("avx2"));
  EXPECT_FALSE(Processor::named("znver3")->has("avx512f"));
  EXPECT_THAT(Processor::named("apple-m1").status().message(), HasSubstr("not an x86-64"));
}

} // namespace
} // namespace nf::cpu
