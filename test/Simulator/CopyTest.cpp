// Asynchronous copies that report to an mbarrier, and the tensor maps that describe them.
#include "Gpu.h"

#include <numeric>

namespace nf::sim::test {
namespace {

using cuda::Code;
using Words = std::vector<uint32_t>;

const std::string kOpen = "setp.eq.u32 %p, %t, 0; @%p mbarrier.init.shared.b64 [%tile+1016], 1;"
                          "fence.proxy.async; bar.sync 0;";
const std::string kAwait =
    "WAIT: mbarrier.try_wait.parity.shared.b64 %q, [%tile+1016], 0; @!%q bra WAIT;";
const std::string kReported = ".mbarrier::complete_tx::bytes ";

std::string expectBytes(int bytes) {
  return "@%p mbarrier.arrive.expect_tx.shared.b64 _, [%tile+1016], " + std::to_string(bytes) + ";";
}

Words counting(size_t count, uint32_t first = 0) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

class Copies : public testing::TestWithParam<Venue> {
protected:
  /// The first 32 words of `data`, which counts from 0, after the kernel.
  Words after(const std::string &body, const Shape &shape = {{1}, {32}}) {
    gpu.check(gpu.load(probeModule(body)));
    gpu.run("probe", shape, data);
    return gpu.download<uint32_t>(data, 32);
  }

  /// Makes a map of the words of `data` from 256 on, which the kernel knows as `[%data+512]`.
  void map(const Tiling &tiling) {
    cuda::EncodedTensorMap encoded{};
    gpu.check(gpu.encode(encoded, data + 1024, tiling));
    gpu.check(gpu.driver().memcpyHtoD(data + 512, &encoded, sizeof encoded));
  }

  /// The words of a tile of 128 bytes.
  Words tileAt(const std::string &rank, const std::string &corner) {
    return after(kOpen + expectBytes(128) + "@%p cp.async.bulk.tensor." + rank +
                 ".shared::cluster.global" + kReported + "[%tile], [%data+512, {" + corner +
                 "}], [%tile+1016];" + kAwait +
                 "ld.shared.u32 %r0, [%slot]; st.global.u32 [%mine], %r0;");
  }

  Gpu gpu{GetParam()};
  cuda::DevicePointer data = gpu.upload(counting(1024));
};
INSTANTIATE_TEST_SUITE_P(, Copies, testing::ValuesIn(venues()), nameOfVenue);

TEST_P(Copies, OfEachThreadArriveAtAnMbarrier) {
  for (std::string arrive : {"cp.async.mbarrier.arrive.noinc.shared.b64 [%tile+1016];",
                             "cp.async.mbarrier.arrive.shared.b64 [%tile+1016];"
                             "mbarrier.arrive.shared.b64 _, [%tile+1016];"}) {
    data = gpu.upload(counting(1024));
    Words expected = counting(32, 288);
    EXPECT_EQ(after("setp.eq.u32 %p, %t, 0; @%p mbarrier.init.shared.b64 [%tile+1016], 64;"
                    "bar.sync 0; cp.async.ca.shared.global [%slot], [%mine+1024], 4;" +
                        arrive + kAwait +
                        "xor.b32 %r1, %slot, 128; ld.shared.u32 %r0, [%r1];"
                        "st.global.u32 [%mine], %r0;",
                    {{1}, {64}}),
              expected);
  }
}

TEST_P(Copies, OfBytesGoThroughAnotherBlock) {
  std::string sync = "barrier.cluster.arrive; barrier.cluster.wait;";
  EXPECT_EQ(
      after(kOpen + expectBytes(128) + sync +
                "setp.eq.and.u32 %q, %block, 0, %p; @%q cp.async.bulk.shared::cluster.global" +
                kReported + "[%tile], [%data+1024], 128, [%tile+1016];" + kAwait +
                "mapa.shared::cluster.u32 %r1, %tile, 1; setp.eq.and.u32 %q, %block, 0, %p;"
                "@%q cp.async.bulk.shared::cluster.shared::cta" +
                kReported +
                "[%r1+128], [%tile], 128, [%r1+1016]; setp.eq.and.u32 %q, %block, 1, %p;"
                "@%q cp.async.bulk.global.shared::cta.bulk_group [%data], [%tile+128], 128;"
                "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" +
                sync,
            {.grid = {2}, .block = {32}, .cluster = 2}),
      counting(32, 256));
}

TEST_P(Copies, MayBeCountedByHand) {
  EXPECT_EQ(after(kOpen + expectBytes(16) +
                  "@%p mbarrier.complete_tx.relaxed.cta.shared.b64 [%tile+1016], 16;" + kAwait +
                  "add.u32 %r0, %t, 7; st.global.u32 [%mine], %r0;"),
            counting(32, 7));
}

TEST_P(Copies, OfATileGiveZerosOnBothSidesOfTheTensor) {
  map({.sizes = {22}, .box = {32}});
  Words expected(32);
  std::iota(&expected[4], &expected[26], 256);
  EXPECT_EQ(tileAt("1d", "-4"), expected);
}

TEST_P(Copies, OfATileTakeFiveAxesAndSteps) {
  map({.sizes = {8, 3, 2, 2, 2},
       .byteStrides = {32, 128, 256, 512},
       .box = {4, 3, 1, 2, 2},
       .elementStrides = {1, 2, 1, 1, 1}});
  Words expected(32);
  std::iota(&expected[0], &expected[4], 256 + 4 + 32 + 128);
  std::iota(&expected[4], &expected[8], 256 + 4 + 16 + 32 + 128);
  std::iota(&expected[8], &expected[12], 256 + 4 + 32 + 64 + 128);
  std::iota(&expected[12], &expected[16], 256 + 4 + 16 + 32 + 64 + 128);
  EXPECT_EQ(tileAt("5d", "4, 0, 1, 0, 1"), expected);
}

TEST_P(Copies, OfATileMayFillWithNaN) {
  map({.type = cuda::TensorMapType::F32,
       .sizes = {31},
       .box = {32},
       .fill = cuda::TensorMapFill::NaN});
  Words tile = tileAt("1d", "0");
  EXPECT_EQ(tile[30], 286U);
  EXPECT_THAT(std::bit_cast<float>(tile[31]), testing::IsNan());
}

TEST_P(Copies, OfATileAreClippedWhenStored) {
  map({.sizes = {4, 2}, .byteStrides = {32}, .box = {8, 4}});
  after("st.shared.u32 [%slot], %t; fence.proxy.async; bar.sync 0; setp.eq.u32 %p, %t, 0;"
        "@%p cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%data+512, {0, 1}], [%tile];"
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
  Words expected = counting(48, 256);
  std::iota(&expected[8], &expected[12], 0);
  EXPECT_EQ(gpu.download<uint32_t>(data + 1024, 48), expected);
}

TEST(TensorMaps, AreRefusedAsTheDriverDocuments) {
  using enum cuda::TensorMapInterleave;
  const Tiling sound{.sizes = {64, 64, 2}, .byteStrides = {256, 1 << 14}, .box = {16, 8, 1}};
  const std::pair<void (*)(Tiling &), std::string> damages[] = {
      {[](Tiling &t) { t.sizes.clear(); }, "a rank of 0"},
      {[](Tiling &t) { t.sizes.resize(6, 1); }, "a rank of 6"},
      {[](Tiling &t) { t.sizes[1] = 0; }, "a size of 0"},
      {[](Tiling &t) { t.sizes[0] = (uint64_t{1} << 32) + 1; }, "a size of 4294967297"},
      {[](Tiling &t) { t.byteStrides[0] = 264; }, "a stride of 264"},
      {[](Tiling &t) { t.byteStrides[1] = uint64_t{1} << 40; }, "a stride of 1099511627776"},
      {[](Tiling &t) { t.box[1] = 257; }, "a box of 257"},
      {[](Tiling &t) { t.box[2] = 0; }, "a box of 0"},
      {[](Tiling &t) { t.box[0] = 6; }, "24 bytes a row"},
      {[](Tiling &t) { t.elementStrides[1] = 9; }, "an element stride of 9"},
      {[](Tiling &t) { t.swizzle = cuda::TensorMapSwizzle::Bytes32; }, "a swizzle of 32"},
      {[](Tiling &t) { t.fill = cuda::TensorMapFill::NaN; }, "integers"},
      {[](Tiling &t) { t.interleave = Bytes32; }, "another swizzle"},
      {[](Tiling &t) { t.type = static_cast<cuda::TensorMapType>(13); }, "this card lacks"},
  };
  Gpu gpu;
  cuda::EncodedTensorMap map{};
  cuda::DevicePointer data = gpu.allocate(1 << 15);
  gpu.check(gpu.encode(map, data, sound));
  for (const auto &[damage, why] : damages) {
    Tiling tiling = sound;
    damage(tiling);
    EXPECT_EQ(gpu.encode(map, data, tiling), Code::InvalidValue) << why;
    EXPECT_THAT(gpu.driver().lastErrorDetail(), testing::HasSubstr(why));
  }
  EXPECT_EQ(gpu.encode(map, data + 8, sound), Code::InvalidValue);
  EXPECT_EQ(Gpu({Card::sm80()}).encode(map, data, sound), Code::NotSupported);
}

} // namespace
} // namespace nf::sim::test
