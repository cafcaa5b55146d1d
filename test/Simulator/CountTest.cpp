// Counts of traffic, conflicts and instructions, and the order in which work runs.
#include "Gpu.h"

#include <numeric>
#include <set>

namespace nf::sim::test {
namespace {

LaunchCounts count(const std::string &body, const Shape &shape = {{1}, {32}}) {
  Gpu gpu;
  gpu.check(gpu.load(probeModule(body)));
  gpu.simulator().beginCounting();
  gpu.run("probe", shape, gpu.upload(std::vector<int>(1024)));
  return gpu.simulator().endCounting().at(0);
}

Traffic reads(uint64_t bytes, uint64_t sectors) { return {bytes, 0, sectors, 0}; }

TEST(Counts, GlobalBytesAndSectors) {
  EXPECT_EQ(count("ld.global.u32 %r0, [%mine];").global, reads(128, 4));
  EXPECT_EQ(count("ld.global.u32 %r0, [%mine+4];").global, reads(128, 5));
  EXPECT_EQ(count("ld.global.u32 %r0, [%data];").global, reads(4, 1));
  EXPECT_EQ(count("ld.global.u16 %r0, [%mine];").global, reads(64, 4));
  EXPECT_EQ(count("mad.wide.u32 %a, %t, 64, %data; ld.u32 %r0, [%a];").global, reads(128, 32));
  EXPECT_EQ(count("setp.lt.u32 %p, %t, 9; @%p ld.global.u32 %r0, [%mine];").global, reads(36, 2));
  EXPECT_EQ(count("cp.async.ca.shared.global [%slot], [%mine], 4;").global, reads(128, 4));
  EXPECT_EQ(count("cp.async.ca.shared.global [%slot], [%mine], 4, 0;").global, reads(0, 0));
  EXPECT_EQ(
      count("mad.wide.u32 %a, %t, 16, %data; st.global.v4.u32 [%a], {%t, %t, %t, %t};", {{3}, {32}})
          .global,
      (Traffic{0, 1536, 0, 48}));
}

TEST(Counts, TrafficIsSplitByRange) {
  Gpu gpu;
  alignas(32) int host[64] = {};
  gpu.simulator().registerRange(host, 128, Access::ReadOnly, "x");
  gpu.simulator().registerRange(host + 32, 128, Access::Unwritten, "y");
  gpu.check(gpu.load(probeModule("ld.global.u32 %r0, [%mine]; st.global.u32 [%mine+128], %r0;")));
  gpu.simulator().beginCounting();
  gpu.run("probe", {{1}, {32}}, &host[0]);
  using testing::FieldsAre;
  EXPECT_THAT(gpu.simulator().endCounting().at(0).ranges,
              testing::ElementsAre(FieldsAre("x", host, reads(128, 4)),
                                   FieldsAre("y", host + 32, Traffic{0, 128, 0, 4})));
}

uint64_t conflictsAtStride(int bytes, const std::string &store) {
  return count("mov.u32 %r1, dynamic; mad.lo.u32 %r1, %t, " + std::to_string(bytes) + ", %r1;" +
                   store,
               {{1}, {32}, 8192})
      .bankConflicts;
}

TEST(Counts, BankConflictsOfMatricesByLine) {
  // Rows of 128 bytes put a matrix in four banks, until a swizzle spreads it.
  LaunchCounts counts = count(
      R"(mov.u32 %r1, dynamic; mad.lo.u32 %r1, %t, 128, %r1;
         and.b32 %r2, %t, 7; mad.lo.u32 %r2, %r2, 16, %r1;
         stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r1], {%t, %t, %t, %t}; bar.sync 0;
         stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r2], {%t, %t, %t, %t}; bar.sync 0;
         ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r3, %r4}, [%r1];
         ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r3, %r4}, [%r2];)",
      {{1}, {32}, 4096});
  using testing::_, testing::FieldsAre;
  EXPECT_THAT(counts.conflictsByLine, testing::ElementsAre(FieldsAre(kFirstBodyLine + 2, _, 28U),
                                                           FieldsAre(kFirstBodyLine + 4, _, 14U)));
  EXPECT_EQ(counts.bankConflictsOf("ldmatrix"), 14U);
  EXPECT_EQ(counts.bankConflicts, 42U);
}

TEST(Counts, BankConflicts) {
  std::string word = "st.shared.u32 [%r1], 0;", vector = "st.shared.v4.u32 [%r1], {0, 0, 0, 0};";
  EXPECT_EQ(conflictsAtStride(0, word), 0U);
  EXPECT_EQ(conflictsAtStride(4, word), 0U);
  EXPECT_EQ(conflictsAtStride(8, word), 1U);
  EXPECT_EQ(conflictsAtStride(128, word), 31U);
  EXPECT_EQ(conflictsAtStride(132, word), 0U);
  EXPECT_EQ(conflictsAtStride(2, "st.shared.u16 [%r1], 0;"), 0U);
  EXPECT_EQ(conflictsAtStride(16, vector), 0U);
  EXPECT_EQ(conflictsAtStride(32, vector), 4U);
}

TEST(Counts, BlocksOfAClusterHaveTheirOwnBanks) {
  LaunchCounts counts = count(R"(
      barrier.cluster.arrive; barrier.cluster.wait;
      mad.lo.u32 %r1, %block, 4, %tile; mapa.shared::cluster.u32 %r1, %r1, %t;
      st.shared::cluster.u32 [%r1], %block;
      barrier.cluster.arrive; barrier.cluster.wait;)",
                              {.grid = {4}, .block = {4}, .cluster = 4});
  EXPECT_EQ(counts.sharedRequests, 4U);
  EXPECT_EQ(counts.bankConflicts, 0U);
}

TEST(Counts, InstructionsCountOnceForAWarp) {
  uint64_t empty = count("").instructions;
  EXPECT_EQ(empty, 7U);
  EXPECT_EQ(count("", {{2}, {33}}).instructions, 4 * empty);
  EXPECT_EQ(count("fma.rn.ftz.f16x2 %r0, %t, %t, %t;").instructions, empty + 1);
  // The last lane takes 32 turns. The others wait for it, so the rest runs once.
  EXPECT_EQ(count("mov.u32 %r0, 0; AGAIN: add.u32 %r0, %r0, 1; setp.le.u32 %p, %r0, %t; "
                  "@%p bra AGAIN;")
                .instructions,
            empty + 97);
}

/// The place of each of 8 blocks' 4 warps in the order in which they ran.
std::vector<int> orderWith(uint64_t seed) {
  Gpu gpu({.seed = seed});
  gpu.check(gpu.load(probeModule(R"(
      and.b32 %r0, %t, 31; setp.ne.u32 %p, %r0, 0; @%p exit;
      atom.global.add.u32 %r0, [%data+128], 1;
      shr.u32 %r1, %t, 5; mad.lo.u32 %r1, %block, 4, %r1; mad.wide.u32 %a, %r1, 4, %data;
      st.global.u32 [%a], %r0;)")));
  cuda::DevicePointer places = gpu.upload(std::vector<int>(33));
  gpu.run("probe", {{8}, {128}}, places);
  return gpu.download<int>(places, 32);
}

TEST(Order, FollowsFromTheSeed) {
  std::vector<int> inOrder(32);
  std::iota(inOrder.begin(), inOrder.end(), 0);
  EXPECT_EQ(orderWith(0), inOrder);
  std::set<int> placesOfFirstBlock, placesOfFirstWarp;
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    std::vector<int> order = orderWith(seed);
    EXPECT_EQ(order, orderWith(seed));
    EXPECT_THAT(order, testing::UnorderedElementsAreArray(inOrder));
    placesOfFirstBlock.insert(order[0] / 4);
    placesOfFirstWarp.insert(order[0] % 4);
  }
  EXPECT_GE(placesOfFirstBlock.size(), 4U);
  EXPECT_EQ(placesOfFirstWarp.size(), 4U);
}

} // namespace
} // namespace nf::sim::test
