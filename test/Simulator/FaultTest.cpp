// Planted faults, in PTX and in CUDA C++. Each must be caught in any order of warps.
#include "Gpu.h"
#include "Toolkit.h"

namespace nf::sim::test {
namespace {

using cuda::Code;
using enum FaultKind;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

constexpr uint64_t kSeeds = 6;

struct Planted {
  std::string name;
  FaultKind kind;
  /// What the message says when warps run in order.
  std::string thread, detail;
  /// For probeModule, a line each. A line that begins with `!` is the one to blame.
  std::vector<std::string> lines;
  Shape shape = {{1}, {64}};

  friend std::ostream &operator<<(std::ostream &out, const Planted &planted) {
    return out << planted.name;
  }
};

constexpr Shape kTwoBlockCluster{.grid = {2}, .block = {32}, .cluster = 2};
constexpr const char *kWrite = "st.shared.u32 [%slot], %t;";
constexpr const char *kClusterSync = "barrier.cluster.arrive; barrier.cluster.wait;";
constexpr const char *kOtherBlocksSlot =
    "xor.b32 %r1, %block, 1; mapa.shared::cluster.u32 %r1, %slot, %r1;";
constexpr const char *kCopy = "cp.async.ca.shared.global [%slot], [%mine], 4; "
                              "cp.async.commit_group;";
/// An mbarrier at the tile's end, for one arrival, which the other block knows as `%r2`.
constexpr const char *kOpenSignal =
    "setp.eq.u32 %p, %t, 0; @%p mbarrier.init.shared.b64 [%tile+1016], 1; "
    "xor.b32 %r1, %block, 1; mapa.shared::cluster.u32 %r2, %tile, %r1;";
constexpr const char *kSend =
    "@%p st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r2], %t, [%r2+1016];";
constexpr const char *kAwaitSignal =
    "WAIT: mbarrier.try_wait.parity.shared.b64 %q, [%tile+1016], 0; @!%q bra WAIT;";
/// The first eight lanes give the rows of the tile's first 128 bytes.
constexpr const char *kLoadMatrix =
    "!mad.lo.u32 %r1, %t, 16, %tile; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r1];";
constexpr Shape kOneWarp{{1}, {32}};

// clang-format off
const Planted kPlanted[] = {
    {"ReadPastTheEnd", OutOfBounds, "63", "offset 256 of 'allocation', which has 256 bytes",
     {"!ld.global.u32 %r0, [%mine+4];"}},
    {"WriteBeforeTheStart", OutOfBounds, "0", "offset -4", {"!st.global.u32 [%mine+-4], %t;"}},
    {"NullPointer", OutOfBounds, "0", "not memory of this device",
     {"mov.u64 %a, 0;", "!ld.u32 %r0, [%a];"}},
    {"PastASharedVariable", OutOfBounds, "56", "offset 1024 of a shared variable of 1024 bytes",
     {"!st.shared.u32 [%slot+800], %t;"}},
    {"PastDynamicSharedMemory", OutOfBounds, "0", "which has 16 bytes",
     {"!st.shared.u32 [dynamic+16], 0;"}, {{1}, {1}, 16}},
    {"PastLocalMemory", OutOfBounds, "0", "local memory",
     {".local .b32 own[2];", "!st.local.u32 [own+8], %t;"}},
    {"PastTheParameters", OutOfBounds, "0", "parameters", {"!ld.param.u32 %r0, [data+8];"}},
    {"PastTheCluster", OutOfBounds, "0", "outside the cluster",
     {kClusterSync, "mapa.shared::cluster.u32 %r1, %slot, 2;", "!st.shared::cluster.u32 [%r1], 0;"},
     kTwoBlockCluster},
    {"CopyPastTheEnd", OutOfBounds, "63", "offset 256",
     {"!cp.async.ca.shared.global [%slot], [%mine+4], 4;"}},

    {"MisalignedVector", Misaligned, "1", "a read of 8 bytes",
     {"!ld.global.v2.u32 {%r0, %r1}, [%mine];"}},
    {"MisalignedShared", Misaligned, "0", "a write of 4 bytes", {"!st.shared.u32 [%slot+2], %t;"}},
    {"MisalignedCopy", Misaligned, "0", "16 bytes",
     {"!cp.async.cg.shared.global [%tile], [%data+8], 16;"}},

    {"UnwrittenShared", UnwrittenRead, "63", "a read of 4 bytes",
     {kWrite, "bar.sync 0;", "!ld.shared.u32 %r0, [%slot+4];"}},
    {"HalfWrittenShared", UnwrittenRead, "0", "a read of 4 bytes",
     {"st.shared.u16 [%slot], %t;", "!ld.shared.u32 %r0, [%slot];"}},
    {"SharedLeftByAnotherBlock", UnwrittenRead, "0", "block (1,0,0)",
     {"setp.eq.u32 %p, %block, 0;", "@%p st.shared.u32 [%slot], %t;",
      "!ld.shared.u32 %r0, [%slot];"}, {{2}, {64}}},
    {"UnwrittenLocal", UnwrittenRead, "0", "local memory",
     {".local .b32 own[2];", "st.local.u32 [own], %t;", "!ld.local.u32 %r0, [own+4];"}},

    {"ReadAfterWrite", SharedRace, "0", "after the write by block (0,0,0), thread (1,0,0)",
     {kWrite, "xor.b32 %r1, %slot, 4;", "!ld.shared.u32 %r0, [%r1];"}},
    {"ShuffleOrdersNoMemory", SharedRace, "0", "after the write",
     {kWrite, "shfl.sync.bfly.b32 %r1, %slot, 1, 31, -1;", "!ld.shared.u32 %r0, [%r1];"}},
    {"WriteAfterWrite", SharedRace, "1", "after the write", {"!st.shared.u32 [%tile], %t;"}},
    {"OneLaneWritesTheOldValue", SharedRace, "1", "after the write",
     {"st.shared.u32 [%slot], 0;", "bar.sync 0;", "setp.eq.u32 %p, %t, 0; selp.u32 %r0, 7, 0, %p;",
      "!st.shared.u32 [%tile], %r0;"}, kOneWarp},
    {"WriteAfterRead", SharedRace, "0", "after the read",
     {kWrite, "bar.sync 0;", "xor.b32 %r1, %slot, 4; ld.shared.u32 %r0, [%r1];",
      "!st.shared.u32 [%slot], 0;"}},
    {"WarpBarrierBetweenWarps", SharedRace, "32", "after the write",
     {"setp.eq.u32 %p, %t, 0; setp.eq.u32 %q, %t, 32;", "bar.warp.sync -1;",
      "!@%p st.shared.u32 [%tile], 1; bar.warp.sync -1; @%q st.shared.u32 [%tile], 2;"}},
    {"AtomicBesidePlainWrite", SharedRace, "1", "an atomic update",
     {kWrite, "!red.shared.add.u32 [%tile], 1;"}, {{1}, {32}}},
    {"CopyNotWaitedFor", SharedRace, "0", "unfinished asynchronous write",
     {kCopy, "bar.sync 0;", "!ld.shared.u32 %r0, [%slot];"}},
    {"CopyInTheNewestGroup", SharedRace, "0", "unfinished asynchronous write",
     {kCopy, "cp.async.wait_group 1;", "!ld.shared.u32 %r0, [%slot];"}},
    {"CopyOfAnotherThread", SharedRace, "0", "after the write",
     {kCopy, "bar.sync 0; cp.async.wait_all;", "xor.b32 %r1, %slot, 4;",
      "!ld.shared.u32 %r0, [%r1];"}},
    {"VisitBeforeTheBlockStarts", SharedRace, "0", "may not have started",
     {kOtherBlocksSlot, "!st.shared::cluster.u32 [%r1], %t;"}, kTwoBlockCluster},
    {"RelaxedArrivalPublishesNothing", SharedRace, "0", "after the write",
     {kWrite, "barrier.cluster.arrive.relaxed; barrier.cluster.wait;", kOtherBlocksSlot,
      "!ld.shared::cluster.u32 %r0, [%r1];", kClusterSync}, kTwoBlockCluster},
    {"VisitAfterTheBlockExits", SharedRace, "0", "has exited",
     {kWrite, kClusterSync, kOtherBlocksSlot, "!ld.shared::cluster.u32 %r0, [%r1];"},
     kTwoBlockCluster},
    {"SignalUsedBeforeItsFence", SharedRace, "0", "after the write",
     {kOpenSignal, "barrier.cluster.arrive.relaxed; barrier.cluster.wait;",
      "!@%p mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r2+1016];", kClusterSync},
     kTwoBlockCluster},
    {"DeliveryNotWaitedFor", SharedRace, "0", "unfinished asynchronous write",
     {kOpenSignal, kClusterSync, kSend, kClusterSync, "!ld.shared.u32 %r0, [%tile];"},
     kTwoBlockCluster},
    {"ExitBeforeADelivery", SharedRace, "0", "no wait on its mbarrier",
     {kOpenSignal, kClusterSync, "setp.eq.and.u32 %p, %block, 1, %p;", kSend, "!exit;"},
     {.grid = {2}, .block = {1}, .cluster = 2}},

    {"CopyWhoseMbarrierIsNotWaitedFor", SharedRace, "0", "unfinished asynchronous write",
     {kOpenSignal, "bar.sync 0;", kCopy, "cp.async.mbarrier.arrive.noinc.shared.b64 [%tile+1016];",
      "bar.sync 0;", "!ld.shared.u32 %r0, [%slot];"}, {{1}, {1}}},
    {"ExitBeforeABulkCopyLands", SharedRace, "0", "no wait on its mbarrier",
     {kOpenSignal, "mbarrier.arrive.expect_tx.shared.b64 _, [%tile+1016], 16;",
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%tile], [%data], 16, "
      "[%tile+1016];", "!exit;"}, {{1}, {1}}},

    {"MatrixNeverWritten", UnwrittenRead, "0", "a read of 16 bytes", {kLoadMatrix}, kOneWarp},
    {"MatrixLoadedBeforeItsWait", SharedRace, "0", "unfinished asynchronous write",
     {kCopy, "bar.sync 0;", kLoadMatrix}, kOneWarp},
    {"MatrixLoadedBeforeABarrier", SharedRace, "0", "after the write",
     {kCopy, "cp.async.wait_all;", kLoadMatrix}, kOneWarp},
    {"MatrixStoredOverARead", SharedRace, "0", "after the read",
     {kWrite, "bar.sync 0; ld.shared.u32 %r0, [%slot]; mad.lo.u32 %r1, %t, 16, %tile;",
      "!stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r1], {%t};"}, kOneWarp},
    {"MisalignedMatrixRow", Misaligned, "1", "a read of 16 bytes",
     {"!ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%slot];"}},
    {"MatrixInHalfAWarp", DivergentShuffle, "0", "lanes 0xffff0000",
     {"setp.lt.u32 %p, %t, 16;", "!@%p movmatrix.sync.aligned.m8n8.trans.b16 %r0, %t;"}},

    {"SignalNeverOpened", UnwrittenRead, "0", "no mbarrier is initialised",
     {"st.shared.u64 [%tile], 0;", "!mbarrier.arrive.shared.b64 _, [%tile];"}, {{1}, {1}}},
    {"TooManyArrivals", DivergentBarrier, "0", "leaves its range",
     {kOpenSignal, "!@%p mbarrier.arrive.shared.b64 _, [%tile+1016], 2;"}, kTwoBlockCluster},
    {"SignalExpectsTooMuch", Deadlock, "0", "lacks arrivals",
     {kOpenSignal, kClusterSync, "@%p mbarrier.arrive.expect_tx.shared.b64 _, [%tile+1016], 8;",
      kSend, std::string("!") + kAwaitSignal}, kTwoBlockCluster},

    {"BarrierInHalfAWarp", DivergentBarrier, "0", "lanes 0xffff0000",
     {"setp.lt.u32 %p, %t, 16;", "!@%p bar.sync 0;"}},
    {"TwoAlignedBarriers", DivergentBarrier, "32", "the same aligned barrier",
     {"setp.lt.u32 %p, %t, 32;", "@%p bar.sync 0;", "!@!%p bar.sync 0;"}},
    {"WarpBarrierWithoutItself", DivergentBarrier, "16", "own member mask",
     {"!bar.warp.sync 0xffff;"}},

    {"ShuffleFromALaneThatExited", DivergentShuffle, "0", "lane 16, which is not running",
     {"setp.ge.u32 %p, %t, 16; @%p exit;", "!shfl.sync.bfly.b32 %r0, %t, 16, 31, -1;"}},
    {"ShuffleFromOutsideTheMask", DivergentShuffle, "0", "not in its member mask",
     {"setp.lt.u32 %p, %t, 16;", "!@%p shfl.sync.idx.b32 %r0, %t, 20, 31, 0xffff;"}},
    {"ShuffleThatOthersSkip", DivergentShuffle, "16", "never come",
     {"setp.ge.u32 %p, %t, 16; @%p bra SKIP; bra SHUFFLE;",
      "!SKIP: vote.sync.any.pred %q, %p, -1; exit;", "SHUFFLE: shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;"}, {{1}, {32}}},

    {"WarpsAtDifferentBarriers", Deadlock, "0", "lacks arrivals",
     {"shr.u32 %r0, %t, 5;", "!barrier.sync %r0;"}},
    {"BarrierForTooManyThreads", Deadlock, "0", "lacks arrivals", {"!bar.sync 1, 96;"}},
    {"FlagNeverSet", Deadlock, "0", "waits for a write",
     {"POLL: ld.volatile.global.u32 %r0, [%data]; setp.eq.u32 %p, %r0, 0;", "!@%p bra POLL;"}},
    {"EndlessLoop", Deadlock, "0", "has not ended", {"!AGAIN: bra AGAIN;"}},

    {"Trap", Trap, "37", "stopped itself", {"setp.eq.u32 %p, %t, 37;", "!@%p trap;"}},
};
// clang-format on

class PlantedInPtx : public testing::TestWithParam<Planted> {};
INSTANTIATE_TEST_SUITE_P(, PlantedInPtx, testing::ValuesIn(kPlanted),
                         [](const auto &info) { return info.param.name; });

TEST_P(PlantedInPtx, IsCaughtAndPlaced) {
  const Planted &planted = GetParam();
  std::string body;
  size_t blamed = 0;
  for (const std::string &line : planted.lines) {
    if (line.starts_with('!'))
      blamed = kFirstBodyLine + (&line - planted.lines.data());
    body += line.substr(line.starts_with('!') ? 1 : 0) + "\n";
  }
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    Gpu gpu({.seed = seed, .instructionsPerWarp = 1 << 20});
    gpu.check(gpu.load(probeModule(body)));
    ASSERT_NE(gpu.launch("probe", planted.shape, gpu.upload(std::vector<int>(64))), Code::Success);
    Fault fault = gpu.simulator().lastFault().value_or(Fault{});
    EXPECT_EQ(fault.kind, planted.kind) << fault.message;
    if (seed == 0)
      EXPECT_THAT(fault.message, AllOf(HasSubstr("kernel 'probe'"),
                                       HasSubstr("thread (" + planted.thread + ",0,0), PTX line " +
                                                 std::to_string(blamed) + " "),
                                       HasSubstr(planted.detail)));
  }
}

TEST(PlantedInCuda, EachIsCaught) {
  if (!hasToolkit())
    GTEST_SKIP() << "nvcc was not found";
  const std::pair<std::string, FaultKind> kernels[] = {
      {"readsOnePastTheEnd", OutOfBounds},         {"overrunsSharedArray", OutOfBounds},
      {"overrunsLocalArray", OutOfBounds},         {"loadsVectorFromOddPlace", Misaligned},
      {"addsToFreshMemory", UnwrittenRead},        {"readsSharedNeverWritten", UnwrittenRead},
      {"reusesTileWithoutBarrier", SharedRace},    {"trustsWarpsToRunInStep", SharedRace},
      {"readsCopyBeforeWaiting", SharedRace},      {"leavesWhileVisited", SharedRace},
      {"synchronisesInABranch", DivergentBarrier}, {"shufflesFromALaneThatLeft", DivergentShuffle},
      {"waitsForAFlagNobodySets", Deadlock},
  };
  Gpu gpu;
  gpu.check(gpu.load(compileCuda("Faults.cu")));
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    gpu.simulator().setSeed(seed);
    for (const auto &[kernel, kind] : kernels) {
      Code code =
          gpu.launch(kernel, {{2}, {64}}, gpu.upload(std::vector<int>(64)), gpu.allocate(256));
      EXPECT_NE(code, Code::Success) << kernel;
      Fault fault = gpu.simulator().lastFault().value_or(Fault{});
      EXPECT_EQ(fault.kind, kind) << fault.message;
      EXPECT_THAT(fault.message, ContainsRegex("'" + kernel + "', block .*thread .*PTX line"));
    }
  }
}

TEST(SharedMemory, ThreadsMayWriteOneValueToOnePlace) {
  Gpu gpu;
  gpu.check(gpu.load(probeModule("st.shared.u32 [%tile], 7;")));
  EXPECT_EQ(gpu.launch("probe", {{1}, {64}}, gpu.upload(std::vector<int>(64))), Code::Success);
}

TEST(RegisteredRanges, LimitWhatKernelsDo) {
  Gpu gpu;
  std::vector<int> host(32, 5);
  gpu.check(gpu.load(probeModule("red.global.add.u32 [%mine], 1;")));
  auto faultWith = [&](Access access) -> std::optional<FaultKind> {
    auto range = gpu.simulator().registerRange(host.data(), 128, access, "x");
    Code code = gpu.launch("probe", {{1}, {32}}, host.data());
    gpu.simulator().unregisterRange(range);
    if (code == Code::Success)
      return std::nullopt;
    EXPECT_THAT(gpu.driver().describe(code), HasSubstr("offset 0 of 'x'"));
    return gpu.simulator().lastFault().value_or(Fault{}).kind;
  };
  EXPECT_EQ(faultWith(Access::ReadOnly), ReadOnlyWrite);
  EXPECT_EQ(faultWith(Access::Unwritten), UnwrittenRead);
  EXPECT_EQ(faultWith(Access::ReadWrite), std::nullopt);
  EXPECT_EQ(gpu.launch("probe", {{1}, {32}}, host.data()), Code::IllegalAddress);
  EXPECT_THAT(host, testing::Each(6));
}

TEST(RegisteredRanges, KnowWhatIsLeftUnwritten) {
  Gpu gpu;
  std::vector<int> host(50);
  auto range = gpu.simulator().registerRange(host.data(), 200, Access::Unwritten, "y");
  gpu.check(gpu.load(probeModule("st.global.u32 [%mine], %t;")));
  gpu.run("probe", {{1}, {47}}, host.data());
  EXPECT_EQ(gpu.simulator().unwrittenBytes(range), 12U);
}

TEST(LaunchLimits, AreThoseOfTheCard) {
  Gpu gpu;
  gpu.check(gpu.load(probeModule("")));
  const std::pair<Shape, std::string> launches[] = {
      {{{1}, {1025}}, "a block of (1025,1,1)"},
      {{{1}, {1, 1, 65}}, "a block of (1,1,65)"},
      {{{0}, {32}}, "a grid of (0,1,1)"},
      {{{1, 65536}, {32}}, "a grid of (1,65536,1)"},
      {{{1}, {32}, 47 * 1024 + 1}, "opted in to 48128"},
      {{{16}, {32}, 0, 16}, "from 1 to 8 blocks"},
      {{{3}, {32}, 0, 2}, "does not divide the grid"},
  };
  for (const auto &[shape, why] : launches) {
    Code code = gpu.launch("probe", shape, nullptr);
    EXPECT_THAT(gpu.driver().describe(code), AllOf(HasSubstr("'probe'"), HasSubstr(why)));
    EXPECT_EQ(gpu.simulator().lastFault().value_or(Fault{}).kind, LaunchLimit);
  }
}

TEST(LaunchLimits, SharedMemoryIsOptedInToUpToTheCards) {
  Gpu gpu;
  gpu.check(gpu.load(probeModule("st.shared.u32 [dynamic+231420], 0;")));
  auto optIn = [&](int bytes) {
    return gpu.driver().funcSetAttribute(gpu.function("probe"),
                                         cuda::FunctionAttribute::MaxDynamicSharedSizeBytes, bytes);
  };
  EXPECT_EQ(optIn(226 * 1024 + 1), Code::InvalidValue);
  gpu.check(optIn(226 * 1024));
  gpu.run("probe", {{1}, {1}, 226 * 1024}, nullptr);
}

} // namespace
} // namespace nf::sim::test
