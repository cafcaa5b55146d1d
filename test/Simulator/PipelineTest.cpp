// A product with a producer warp, a consumer warpgroup and multicast. It is sound as it is written,
// and each planted fault is one edit of its text.
#include "Gpu.h"
#include "Toolkit.h"

#include "normfuse/Support/DType.h"

namespace nf::sim::test {
namespace {

using enum FaultKind;

/// Two blocks take 64 rows each, and the depth goes through one stage in steps of 16.
constexpr int kRows = 120, kColumns = 16, kDepth = 40;

const std::string kPipeline = R"(.version 8.0
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 tiles[];
.visible .entry pipeline(.param .align 64 .b8 a[128], .param .align 64 .b8 b[128],
                         .param .align 64 .b8 c[128]) {
  .reg .b32 %t, %rank, %row, %k, %parity, %at, %r; .reg .b64 %a, %b, %c, %left, %right;
  .reg .f32 %d<8>; .reg .pred %first, %p;
  .shared .align 8 .b64 full, empty;
  mov.u32 %t, %tid.x; mov.u32 %rank, %cluster_ctarank; mul.lo.u32 %row, %rank, 64;
  mov.u32 %k, 0; mov.u32 %parity, 0; setp.eq.u32 %first, %t, 0;
  cvta.param.u64 %a, a; cvta.param.u64 %b, b; cvta.param.u64 %c, c; prefetch.tensormap [%a];
  @%first mbarrier.init.shared.b64 [full], 1; @%first mbarrier.init.shared.b64 [empty], 2;
  fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;
  setp.lt.u32 %p, %t, 128; @%p bra CONSUMER;

  elect.sync _|%p, -1; @!%p bra END;
PRODUCE:
  xor.b32 %parity, %parity, 1;
FREE: mbarrier.try_wait.parity.acquire.cluster.shared.b64 %p, [empty], %parity; @!%p bra FREE;
  mbarrier.arrive.expect_tx.shared.b64 _, [full], 2560;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [tiles], [%a, {%k, %row}], [full];
  setp.eq.u32 %p, %rank, 0;
  @%p cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
      [tiles+2048], [%b, {%k, 0}], [full], 3;
  add.u32 %k, %k, 16; setp.lt.u32 %p, %k, 40; @%p bra PRODUCE;
  bra END;

CONSUMER:
  mov.u64 %left, tiles; shr.u64 %left, %left, 4; or.b64 %left, %left, 0xc000001000010000;
  add.u64 %right, %left, 128;
CONSUME:
FULL: mbarrier.try_wait.parity.shared.b64 %p, [full], %parity; @!%p bra FULL;
  setp.ne.u32 %p, %k, 0;
  wgmma.fence.sync.aligned;
  wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%d0, %d1, %d2, %d3, %d4, %d5, %d6, %d7},
      %left, %right, %p, 1, 1, 0, 0;
  wgmma.commit_group.sync.aligned;
  wgmma.wait_group.sync.aligned 0;
  setp.lt.u32 %p, %t, 2; mov.u32 %at, empty; mapa.shared::cluster.u32 %at, %at, %t;
  @%p mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%at];
  xor.b32 %parity, %parity, 1; add.u32 %k, %k, 16; setp.lt.u32 %p, %k, 40; @%p bra CONSUME;

  mov.u32 %at, tiles; shr.u32 %r, %t, 5; mad.lo.u32 %at, %r, 1024, %at;
  bfe.u32 %r, %t, 2, 3; mad.lo.u32 %at, %r, 64, %at; and.b32 %r, %t, 3; mad.lo.u32 %at, %r, 8, %at;
  st.shared.v2.f32 [%at+3072], {%d0, %d1}; st.shared.v2.f32 [%at+3584], {%d2, %d3};
  st.shared.v2.f32 [%at+3104], {%d4, %d5}; st.shared.v2.f32 [%at+3616], {%d6, %d7};
  fence.proxy.async.shared::cta; bar.sync 1, 128;
  @%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%c, {0, %row}], [tiles+3072];
  cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;
  bar.sync 1, 128; st.shared.f32 [%at+3072], %d0;
END:
  barrier.cluster.arrive; barrier.cluster.wait;
})";

int leftAt(int row, int k) { return (row * 5 + k * k) % 11 - 5; }
int rightAt(int column, int k) { return (column * k + column) % 7 - 3; }

std::vector<uint16_t> halves(int lines, int (*at)(int, int)) {
  std::vector<uint16_t> values(size_t{kDepth} * lines);
  for (int i = 0; i < lines * kDepth; ++i)
    storeElement(DType::F16, &values[i], at(i / kDepth, i % kDepth));
  return values;
}

cuda::Code runPipeline(Gpu &gpu, const std::string &ptx, cuda::DevicePointer result) {
  gpu.check(gpu.load(ptx));
  cuda::EncodedTensorMap a, b, c;
  Tiling factor{.type = cuda::TensorMapType::F16,
                .sizes = {kDepth, kRows},
                .byteStrides = {2 * kDepth},
                .box = {16, 64},
                .swizzle = cuda::TensorMapSwizzle::Bytes32};
  gpu.check(gpu.encode(a, gpu.upload(halves(kRows, leftAt)), factor));
  factor.sizes[1] = factor.box[1] = kColumns;
  gpu.check(gpu.encode(b, gpu.upload(halves(kColumns, rightAt)), factor));
  gpu.check(gpu.encode(
      c, result, {.sizes = {kColumns, kRows}, .byteStrides = {4 * kColumns}, .box = {16, 64}}));
  return gpu.launch("pipeline", {{2}, {160}, 7168, 2}, a, b, c);
}

std::string edited(const std::string &from, const std::string &to) {
  std::string ptx = kPipeline;
  return ptx.replace(ptx.find(from), from.size(), to);
}

void expectProduct(Gpu &gpu, const std::string &ptx, int sign = 1) {
  cuda::DevicePointer result = gpu.allocate(sizeof(float) * kRows * kColumns);
  gpu.check(runPipeline(gpu, ptx, result));
  std::vector<float> expected(size_t{kRows} * kColumns);
  for (int i = 0; i < kRows * kColumns; ++i)
    for (int k = 0; k < kDepth; ++k)
      expected[i] += static_cast<float>(sign * leftAt(i / kColumns, k) * rightAt(i % kColumns, k));
  EXPECT_EQ(gpu.download<float>(result, expected.size()), expected);
}

TEST(Pipeline, MultipliesInAnyOrderOfWarps) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Gpu gpu({.seed = seed});
    expectProduct(gpu, kPipeline);
  }
  if (hasCard()) {
    Gpu gpu(Venue::Card);
    expectProduct(gpu, kPipeline);
  }
}

TEST(Pipeline, IsPtxThatNvidiaAssembles) {
  if (!hasToolkit())
    GTEST_SKIP() << "ptxas was not found";
  EXPECT_TRUE(assembles(kPipeline));
}

TEST(Pipeline, NegatesEitherFactor) {
  Gpu gpu;
  expectProduct(gpu, edited("%p, 1, 1,", "%p, -1, 1,"), -1);
  expectProduct(gpu, edited("%p, 1, 1,", "%p, 1, -1,"), -1);
  expectProduct(gpu, edited("%p, 1, 1,", "%p, -1, -1,"));
}

TEST(Pipeline, MayCopyAnAccumulatorThatIsInFlight) {
  Gpu gpu;
  expectProduct(gpu, edited("wgmma.wait", "mov.b32 %r, %d3; mov.b32 %d3, %r; wgmma.wait"));
}

TEST(Pipeline, IsCounted) {
  Gpu gpu;
  gpu.simulator().beginCounting();
  expectProduct(gpu, kPipeline);
  LaunchCounts counts = gpu.simulator().endCounting().at(0);
  EXPECT_EQ(counts.tensorFlops, 2U * 128 * 16 * 48);
  EXPECT_EQ(counts.global.bytesRead, 2U * (kRows + kColumns) * kDepth);
  EXPECT_EQ(counts.global.bytesWritten, 4U * kRows * kColumns);
}

struct Planted {
  std::string name, from, to;
  FaultKind kind;
  /// A pattern for the message when warps run in order.
  std::string message;

  friend std::ostream &operator<<(std::ostream &out, const Planted &planted) {
    return out << planted.name;
  }
};

// clang-format off
const Planted kPlanted[] = {
    {"AccumulatorReadBeforeTheWait", "wgmma.wait", "add.f32 %r, %d3, %d3; wgmma.wait",
     RegisterRace, "add.f32.*an accumulator of the wgmma at PTX line 37"},
    {"AccumulatorSetBeforeTheWait", "wgmma.wait", "mov.b32 %d3, 0; wgmma.wait",
     RegisterRace, "an accumulator"},
    {"CopyOfAnAccumulatorReadBeforeTheWait", "wgmma.wait",
     "mov.b32 %r, %d3; neg.f32 %r, %r; wgmma.wait", RegisterRace, "an accumulator"},
    {"FactorSetBeforeTheWait", "%left, %right, %p, 1, 1, 0, 0;",
     "{%r, %r, %r, %r}, %right, %p, 1, 1, 0; add.u32 %r, %t, 1;", RegisterRace, "a factor"},
    {"AccumulatorOfAnotherShape", "wgmma.commit",
     "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%d0, %d1, %d2, %d3}, %left, %right, 1, 1, "
     "1, 0, 0; wgmma.commit", RegisterRace, "an accumulator"},
    {"NoFenceBeforeTheProduct", "wgmma.fence.sync.aligned;", "", MissingFence, "no wgmma.fence"},
    {"AccumulatorChangedAfterTheFence", "wgmma.mma", "neg.f32 %d0, %d0; wgmma.mma",
     MissingFence, "no wgmma.fence follows"},
    {"ProductInPartOfAWarpgroup", "%t, 128; @%p bra CONSUMER;",
     "%t, 96; @%p bra CONSUMER; setp.lt.u32 %p, %t, 128; @%p exit;", Deadlock, "wait"},
    {"DescriptorsThatDiffer", "add.u64 %right, %left, 128;", "mad.wide.u32 %right, %t, 1, %left;",
     InvalidOperand, "first lane"},

    {"TileReadBeforeItsPhaseEnds", "FULL: mbarrier.try_wait.parity.shared.b64 %p, [full], %parity;",
     "FULL: mbarrier.try_wait.parity.relaxed.cta.shared.b64 %p, [full], %parity;",
     SharedRace, "wgmma.*unfinished asynchronous write"},
    {"TileReadByItsProducer", "  setp.eq.u32 %p, %rank, 0;", "ld.shared.b32 %r, [tiles];",
     SharedRace, "ld.shared.*unfinished asynchronous write"},
    {"TooFewBytesExpected", "mbarrier.arrive.expect_tx.shared.b64 _, [full], 2560;",
     "mad.lo.u32 %r, %rank, 512, 2048; mbarrier.arrive.expect_tx.shared.b64 _, [full], %r;",
     SharedRace, "unfinished asynchronous write"},
    {"TooManyBytesExpected", "2560", "2576", Deadlock, "wait"},
    {"StageFreedBeforeItsProductEnds", "wait_group.sync.aligned 0", "wait_group.sync.aligned 1",
     SharedRace, "cp.async.bulk.*unfinished asynchronous read"},
    {"ProductNeverCommitted", "wgmma.commit_group.sync.aligned;", "",
     SharedRace, "cp.async.bulk.*unfinished asynchronous read"},
    {"StageOverwrittenDuringItsProduct", "wgmma.wait", "st.shared.b32 [tiles+2048], 0; wgmma.wait",
     SharedRace, "st.shared.*unfinished asynchronous read"},
    {"MulticastPastTheCluster", "[full], 3", "[full], 7", OutOfBounds, "outside the cluster"},
    {"MisalignedTile", "[tiles+2048]", "[tiles+2064]", Misaligned, "no multiple of 128"},
    {"MisalignedCorner", "{%k, 0}", "{4, 0}", Misaligned, "byte 8 of a row"},
    {"MapThatIsNone", "[%a, {", "[%a+64, {", InvalidOperand, "not an encoded tensor map"},

    {"StoreWithNoProxyFence", "fence.proxy.async.shared::cta;", "",
     MissingFence, "no fence.proxy.async"},
    {"StoreWithAFenceInOneWarp", "fence.proxy.async.shared::cta;", "@%first fence.proxy.async;",
     MissingFence, "no fence.proxy.async"},
    {"StoreWithAFenceForGlobalMemory", "async.shared::cta;", "async.global;",
     MissingFence, "no fence.proxy.async"},
    {"ProductWithNoProxyFence", "END:",
     "add.u64 %right, %left, 224; and.b32 %r, %t, 31; mov.u32 %at, tiles; bar.sync 1, 128; "
     "mad.lo.u32 %at, %r, 16, %at; st.shared.v4.b32 [%at+3584], {0, 0, 0, 0}; bar.sync 1, 128; "
     "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
     "{%d0, %d1, %d2, %d3}, {%r, %r, %r, %r}, %right, 0, 1, 1, 0; END:",
     MissingFence, "no fence.proxy.async"},
    {"TileOverwrittenDuringItsStore", "wait_group.read 0", "wait_group.read 1",
     SharedRace, "st.shared.*unfinished asynchronous read"},
    {"ExitDuringAStore", "cp.async.bulk.commit_group;", "bra END;",
     SharedRace, "no wait for its bulk store"},
    {"StoreAtANegativeCorner", "{0, %row}", "{-4, %row}", InvalidOperand, "negative"},
};
// clang-format on

class PlantedInPipeline : public testing::TestWithParam<Planted> {};
INSTANTIATE_TEST_SUITE_P(, PlantedInPipeline, testing::ValuesIn(kPlanted),
                         [](const auto &info) { return info.param.name; });

TEST_P(PlantedInPipeline, IsCaught) {
  const Planted &planted = GetParam();
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Gpu gpu({.seed = seed});
    ASSERT_NE(runPipeline(gpu, edited(planted.from, planted.to),
                          gpu.allocate(sizeof(float) * kRows * kColumns)),
              cuda::Code::Success);
    Fault fault = gpu.simulator().lastFault().value_or(Fault{});
    EXPECT_EQ(fault.kind, planted.kind) << fault.message;
    if (seed == 0)
      EXPECT_THAT(fault.message, testing::ContainsRegex(planted.message));
  }
}

} // namespace
} // namespace nf::sim::test
