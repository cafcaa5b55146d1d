// The choices of a product's schedule, with no code emitted.
#include "Harness.h"

#include "Target/CPU/Product/Workspace.h"

#include <gtest/gtest.h>

namespace nf::cpu {
namespace {

constexpr const char *kProduct = R"(
func.func @f(%x: !kernel.buffer<$T>, %w: !kernel.buffer<$T>, %y: !kernel.buffer<f32>) {
  kernel.launch "f" {
    kernel.product {
      kernel.nest rows [M] columns [$K] {
        %v = kernel.load %x at 0 by [$K, 1] : !kernel.buffer<$T>
        kernel.feed %v : $T
      }
      kernel.nest rows [$N] columns [$K] {
        %v = kernel.load %w at 0 by $STRIDES : !kernel.buffer<$T>
        kernel.feed %v : $T
      }
      kernel.nest rows [M] columns [$N] {
        %sum = kernel.sum 0 : f32
        kernel.store %sum, %y at 0 by [$N, 1] : !kernel.buffer<f32>
      }
    }
  }
  return
})";

struct Case {
  int64_t m = 1000, k = 1024, n = 1024;
  const char *type = "f32", *cpu = "x86-64-v4";
  bool isTransposed = false;
  std::set<int> constants;
};

/// A schedule, with the IR that it points into.
struct Chosen {
  explicit Chosen(const Case &given) : facts({}, {{"M", given.m}}), rows(given.m) {
    std::string k = std::to_string(given.k), n = std::to_string(given.n);
    std::string strides = given.isTransposed ? "[" + k + ", 1]" : "[1, " + n + "]";
    module = test::parse(
        test::fill(kProduct, {{"T", given.type}, {"K", k}, {"N", n}, {"STRIDES", strides}}));
    module->walk([&](kernel::ProductOp op) {
      schedule.emplace(
          chooseProductSchedule(op, *Processor::named(given.cpu), facts, {}, given.constants));
    });
  }

  const ProductSchedule *operator->() const { return &*schedule; }
  int64_t at(const Size &size, int64_t threads) const {
    return size.evaluate({{"M", rows}, {kThreadsSymbol, threads}}).value();
  }
  std::pair<int64_t, int64_t> sharesOn(int64_t threads) const {
    return {at(schedule->partition.rowShares, threads),
            at(schedule->partition.columnShares, threads)};
  }

  mlir::OwningOpRef<mlir::ModuleOp> module;
  SizeFacts facts;
  int64_t rows;
  std::optional<ProductSchedule> schedule;
};

TEST(ProductSchedule, ATileFitsTheRegisters) {
  for (auto [cpu, registers] : {std::pair{"x86-64-v4", 32}, {"x86-64-v3", 16}}) {
    Chosen chosen({.cpu = cpu});
    EXPECT_LT((chosen->tileRows() + 1) * chosen->tileVectors, registers);
    EXPECT_GE(chosen->tileRows() * chosen->tileVectors, registers * 3 / 4);
  }
}

TEST(ProductSchedule, FewRowsFollowTheWeightsOrder) {
  EXPECT_EQ(Chosen({.m = 4})->method, Method::ScaledRows);
  EXPECT_EQ(Chosen({.m = 4, .isTransposed = true})->method, Method::Dots);
  EXPECT_EQ(Chosen({.m = 100})->method, Method::Packed);
}

TEST(ProductSchedule, OnlyASingleRowReadsAConstantInPlace) {
  constexpr int kLeft = 0, kRight = 1;
  EXPECT_EQ(Chosen({.m = 1, .constants = {kRight}})->method, Method::ScaledRows);
  EXPECT_EQ(Chosen({.m = 4, .constants = {kLeft}})->method, Method::ScaledRows);
  Chosen few({.m = 4, .constants = {kRight}});
  EXPECT_EQ(few->method, Method::Packed);
  EXPECT_FALSE(few->prefetches);
  EXPECT_TRUE(Chosen({.constants = {kRight}})->prefetches);
}

TEST(ProductSchedule, TheRowsCostOneGuard) { EXPECT_EQ(Chosen({}).facts.guards().size(), 1u); }

TEST(ProductSchedule, Bf16GetsTheBestInstructions) {
  auto multiplier = [](const char *cpu, int64_t m = 1000, const char *type = "bf16") {
    return Chosen({.m = m, .type = type, .cpu = cpu})->multiplier;
  };
  EXPECT_EQ(multiplier("x86-64-v4"), Multiplier::FMA);
  EXPECT_EQ(multiplier("znver4"), Multiplier::Pairs);
  EXPECT_EQ(multiplier("sapphirerapids"), Multiplier::AMX);
  EXPECT_EQ(multiplier("sapphirerapids", 1), Multiplier::Pairs);
  EXPECT_EQ(multiplier("sapphirerapids", 1000, "f16"), Multiplier::FMA);
}

TEST(ProductSchedule, BlocksOfDepthAreEven) {
  Chosen chosen({.k = 1056});
  EXPECT_LT(chosen->blockSteps * chosen.at(chosen->depthBlocks(), 1), 1056 + 3 * chosen->lanes);
}

TEST(ProductSchedule, SharesAreNearlySquareAndUseEveryThread) {
  using Shares = std::pair<int64_t, int64_t>;
  EXPECT_EQ(Chosen({}).sharesOn(16), Shares(4, 4));
  EXPECT_EQ(Chosen({.m = 100'000}).sharesOn(6), Shares(6, 1));
  EXPECT_EQ(Chosen({.m = 64, .n = 8192}).sharesOn(7), Shares(1, 7));
  EXPECT_EQ(Chosen({.m = 1, .n = 8192}).sharesOn(8), Shares(1, 8));
}

TEST(ProductSchedule, SmallWorkStaysOnOneThread) {
  Chosen chosen({.m = 32, .k = 32, .n = 32});
  EXPECT_EQ(chosen.at(chosen->partition.threads, 8), 1);
}

TEST(ProductSchedule, ASmallDeepProductSplitsItsDepth) {
  Chosen chosen({.m = 32, .k = 100'000, .n = 32});
  EXPECT_TRUE(chosen->partition.splitsDepth);
  EXPECT_EQ(chosen.at(chosen->partition.threads, 64), 64);
  EXPECT_FALSE(Chosen({.k = 100'000})->partition.splitsDepth);
}

TEST(ProductSchedule, OneRowReadsLongRunsOfWeightsOnEveryThread) {
  Chosen chosen({.m = 1, .k = 4096, .isTransposed = true});
  EXPECT_EQ(chosen.at(chosen->depthBlocks(), 8), 1);
  EXPECT_EQ(chosen.sharesOn(8).second, 8);
}

TEST(ProductSchedule, ScratchDoesNotGrowWithTheResult) {
  Chosen chosen({.m = 1'000'000, .k = 100'000, .n = 100'000});
  EXPECT_LT(chosen.at(WorkspaceLayout(*chosen.schedule).bytes, 1), 8 << 20);
}

} // namespace
} // namespace nf::cpu
