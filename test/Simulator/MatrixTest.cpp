// The forms of the matrix instructions that Triton's products do not use, each held to one that
// they do.
#include "Gpu.h"

#include "normfuse/Support/DType.h"

#include <random>
#include <set>

namespace nf::sim::test {
namespace {

using Words = std::vector<uint32_t>;

/// Each thread has six random words of small whole numbers in `%v0` to `%v5`. Gives `%r0` to `%r3`,
/// which begin as zeros. `%row` is the address of the thread's own 16 bytes of dynamic memory.
Words resultOf(const std::string &body, DType dtype = DType::F16, unsigned threads = 32,
               Venue venue = Venue::InOrder) {
  Words data(size_t{8} * threads);
  std::minstd_rand random;
  for (size_t at = 0; at < 4 * data.size(); at += byteWidth(dtype))
    storeElement(dtype, reinterpret_cast<char *>(data.data()) + at, random() % 9 - 4.0);
  Gpu gpu(venue);
  gpu.check(gpu.load(probeModule(R"(.reg .b32 %v<6>, %row; mad.wide.u32 %mine, %t, 32, %data;
      ld.global.v4.b32 {%v0, %v1, %v2, %v3}, [%mine]; ld.global.v2.b32 {%v4, %v5}, [%mine+16];
      mov.b32 %r0, 0; mov.b32 %r1, 0; mov.b32 %r2, 0; mov.b32 %r3, 0;
      mov.u32 %row, dynamic; mad.lo.u32 %row, %t, 16, %row;)" +
                                 body + "st.global.v4.b32 [%mine], {%r0, %r1, %r2, %r3};")));
  cuda::DevicePointer pointer = gpu.upload(data);
  gpu.run("probe", {{1}, {threads}, 4096}, pointer);
  data = gpu.download<uint32_t>(pointer, data.size());
  Words results;
  for (size_t i = 0; i < data.size(); ++i)
    if (i % 8 < 4)
      results.push_back(data[i]);
  return results;
}

class Matrices : public testing::TestWithParam<Venue> {
protected:
  static void expectSame(const std::string &tried, const std::string &trusted,
                         DType dtype = DType::F16, unsigned threads = 32) {
    Words expected = resultOf(trusted, dtype, threads);
    EXPECT_GT(std::set(expected.begin(), expected.end()).size(), 8U);
    EXPECT_EQ(resultOf(tried, dtype, threads, GetParam()), expected) << tried;
  }
};
INSTANTIATE_TEST_SUITE_P(, Matrices, testing::ValuesIn(venues()), nameOfVenue);

const std::string kFillRows = "st.shared.v4.b32 [%row], {%v0, %v1, %v2, %v3}; bar.sync 0;";
const std::string kSums = " {%r0, %r1, %r2, %r3}";

std::string load(const std::string &form, const std::string &operands) {
  return "ldmatrix.sync.aligned.m8n8." + form + ".shared.b16 " + operands + ";";
}
std::string store(const std::string &form, const std::string &operands) {
  return "stmatrix.sync.aligned.m8n8." + form + ".shared.b16 " + operands + "; bar.sync 0;";
}
std::string mma(const std::string &shape, const std::string &type, const std::string &factors) {
  return "mma.sync.aligned." + shape + ".row.col.f32." + type + "." + type + ".f32" + kSums + ", " +
         factors + "," + kSums + ";";
}

TEST_P(Matrices, MoveOneOrTwoAtATime) {
  for (std::string trans : {"", ".trans"}) {
    expectSame(kFillRows + load("x2" + trans, "{%r0, %r1}, [%row]") +
                   load("x1" + trans, "{%r2}, [%row+256]") +
                   load("x1" + trans, "{%r3}, [%row+384]"),
               kFillRows + load("x4" + trans, kSums + ", [%row]"));
    expectSame(
        store("x2" + trans, "[%row], {%v0, %v1}") + store("x1" + trans, "[%row+256], {%v2}") +
            store("x1" + trans, "[%row+384], {%v3}") + load("x4" + trans, kSums + ", [%row]"),
        "ld.global.v4.b32" + kSums + ", [%mine];");
  }
}

TEST_P(Matrices, TransposeInRegisters) {
  expectSame("movmatrix.sync.aligned.m8n8.trans.b16 %r0, %v0;",
             store("x1", "[%row], {%v0}") + load("x1.trans", "{%r0}, [%row]"));
}

TEST_P(Matrices, MultiplyHalfTheDepthAtATime) {
  for (auto [type, dtype] :
       {std::pair("f16", DType::F16), {"bf16", DType::BF16}, {"tf32", DType::F32}}) {
    const char *half = dtype == DType::F32 ? "m16n8k4" : "m16n8k8";
    const char *whole = dtype == DType::F32 ? "m16n8k8" : "m16n8k16";
    expectSame(mma(half, type, "{%v0, %v1}, {%v4}") + mma(half, type, "{%v2, %v3}, {%v5}"),
               mma(whole, type, "{%v0, %v1, %v2, %v3}, {%v4, %v5}"), dtype);
  }
}

TEST_P(Matrices, IgnoreTheLowBitsOfTf32) {
  std::string product = mma("m16n8k4", "tf32", "{%v0, %v1}, {%v4}");
  expectSame("or.b32 %v0, %v0, 0x1fff; or.b32 %v4, %v4, 0x1fff;" + product, product, DType::F32);
}

TEST_P(Matrices, SumInHalves) {
  std::string inHalves = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0, %r1}, {%v0, %v1}, "
                         "{%v4}, {%r0, %r1};";
  std::string inFloats = mma("m16n8k8", "f16", "{%v0, %v1}, {%v4}");
  expectSame(inHalves + inHalves,
             inFloats + inFloats +
                 "cvt.rn.f16x2.f32 %r0, %r1, %r0; cvt.rn.f16x2.f32 %r1, %r3, %r2; mov.b32 %r2, 0; "
                 "mov.b32 %r3, 0;");
}

TEST_P(Matrices, MultiplyDoublesAsTheFirstEightRowsOfFloats) {
  expectSame(".reg .f64 %x, %y, %s<2>; cvt.f64.f32 %x, %v0; cvt.f64.f32 %y, %v4;"
             "mov.b64 %s0, 0; mov.b64 %s1, 0;"
             "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%s0, %s1}, {%x}, {%y}, {%s0, %s1};"
             "cvt.rn.f32.f64 %r0, %s0; cvt.rn.f32.f64 %r1, %s1;",
             "mov.b32 %v1, 0;" + mma("m16n8k4", "tf32", "{%v0, %v1}, {%v4}"), DType::F32);
}

TEST_P(Matrices, ReadWarpgroupFactorsWithNoSwizzle) {
  // Each 8 by 8 matrix is 128 bytes. The next in depth is 128 bytes on, and the next eight lines
  // 256.
  std::string describe = "fence.proxy.async; bar.sync 0; mov.u64 %a, dynamic; shr.u64 %a, %a, 4;"
                         "or.b64 %a, %a, 0x1000080000; wgmma.fence.sync.aligned;";
  for (std::string transposed : {"0", "1"}) {
    std::string trans = transposed == "1" ? ".trans" : "";
    expectSame(kFillRows + describe + "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16" + kSums +
                   ", %a, %a, 0, 1, 1, " + transposed + ", " + transposed +
                   "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
               kFillRows + load("x4" + trans, "{%v0, %v2, %v1, %v3}, [%row]") +
                   "and.b32 %r4, %t, 96; mad.lo.s32 %row, %r4, -16, %row;" +
                   load("x2" + trans, "{%v4, %v5}, [%row]") +
                   mma("m16n8k16", "f16", "{%v0, %v1, %v2, %v3}, {%v4, %v5}"),
               DType::F16, 128);
  }
}

TEST_P(Matrices, WidenEveryKindOfHalf) {
  for (uint16_t half : {0x0001, 0x83ff, 0x7bff, 0xfc00}) {
    Words sums = resultOf("setp.eq.u32 %p, %t, 0; selp.b32 %v0, " + std::to_string(half) +
                              ", 0, %p; mov.b32 %v4, 0x3c003c00;" +
                              mma("m16n8k8", "f16", "{%v0, %v1}, {%v4}"),
                          DType::F16, 32, GetParam());
    EXPECT_EQ(std::bit_cast<float>(sums[0]), loadElement(DType::F16, &half));
  }
}

} // namespace
} // namespace nf::sim::test
