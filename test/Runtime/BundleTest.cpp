#include "Fixture.h"

#include "normfuse/Runtime/Files.h"
#include "normfuse/Simulator/Simulator.h"

#include <cstring>
#include <filesystem>

namespace nf::test {
namespace {

constexpr size_t kVersionAt = 8, kChecksumAt = 12, kHeaderBytes = 24;

std::string fixtureBytes() { return must(readWholeFile(kFixture, size_t{1} << 30)); }

auto isInvalidFile(const std::string &words) { return FailsWith(StatusCode::InvalidFile, words); }

/// Gives changed bytes a valid CRC-32, so that the reader behind the checksum sees them.
void seal(std::string &bytes) {
  uint32_t crc = ~0U;
  for (char byte : std::string_view(bytes).substr(kHeaderBytes)) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit)
      crc = crc >> 1 ^ (crc & 1) * 0xedb88320;
  }
  crc = ~crc;
  std::memcpy(&bytes[kChecksumAt], &crc, sizeof crc);
}

TEST(Bundle, Version1RunsOnTheCPU) {
  for (int64_t rows : {0, 1, 37, 900})
    Rms(rows).expectOf(fixtureKernel());
}

TEST(Bundle, Version1RunsOnBothGPUTargets) {
  for (sim::Card card : {sim::Card::sm80(4), sim::Card::sm90(4)})
    for (int64_t rows : {0, 1, 137})
      Rms(rows).expectOf(fixtureKernel(Device::sim({card})));
}

TEST(Bundle, Version2KeepsItsTensorMapsItsSeedAndItsCheck) {
  const Bundle bundle = must(Bundle::load(NF_TEST_INPUTS "/version2.nfb"));
  EXPECT_TRUE(std::ranges::any_of(bundle.entries[0].variants, [](const Variant &variant) {
    const Launch &launch = variant.program.launches[0];
    return launch.tensorMaps.size() == 2 && launch.fallback.size() == 1;
  }));

  constexpr int64_t kRows = 1024, kDepth = 64, kColumns = 768;
  constexpr uint16_t kOne = 0x3f80;
  const std::vector<uint16_t> ones(kRows * kDepth, kOne);
  const TensorView x(ones.data(), DType::BF16, {kRows, kDepth});
  const TensorView w(ones.data(), DType::BF16, {kDepth, kColumns});
  auto run = [&](const Device &device, List<Argument> arguments) {
    const Tensor y = must(must(bundle.kernel("dense", device)).run(arguments))[0].tensor;
    const auto *first = static_cast<const float *>(y.data);
    return Floats(first, first + y.elementCount());
  };
  const Floats y = run(Device::cpu(), {x, w});
  const auto kept = std::ranges::count(y, 2 * kDepth);
  EXPECT_EQ(kept + std::ranges::count(y, 0), std::ssize(y));
  EXPECT_NEAR(kept, std::ssize(y) / 2.0, 3000);
  EXPECT_TRUE(run(Device::sim({sim::Card::sm90(4)}), {x, w, 0.5, 7}) == y);
  EXPECT_THAT(must(bundle.kernel("dense")).run({x, w, 1.5}), isRefused("version2.fuse:9"));
}

TEST(Bundle, SavingAndLoadingLosesNothing) {
  std::string path = testing::TempDir() + "normfuse " + std::to_string(getpid()) + ".nfb";
  Bundle original = must(Bundle::load(kFixture));
  ASSERT_THAT(original.save(path), IsOk());
  Bundle loaded = must(Bundle::load(path));
  std::filesystem::remove(path);
  EXPECT_EQ(loaded.serialize(), original.serialize());
  Rms(3).expectOf(must(loaded.kernel("rms")));
}

TEST(Bundle, ANewerVersionIsRefusedByNumber) {
  std::string bytes = fixtureBytes();
  bytes[kVersionAt] = 99;
  EXPECT_THAT(Bundle::deserialize(bytes), isInvalidFile("version 99"));
}

TEST(Bundle, DamageIsNoticed) {
  std::string bytes = fixtureBytes();
  EXPECT_THAT(Bundle::deserialize("", "a.nfb"), isInvalidFile("a.nfb: not a normfuse bundle"));
  for (size_t length : {size_t{9}, kHeaderBytes, bytes.size() - 1})
    EXPECT_THAT(Bundle::deserialize(bytes.substr(0, length)), isInvalidFile("cut short"));
  EXPECT_THAT(Bundle::deserialize(bytes + "x"), isInvalidFile("damaged"));
  bytes[bytes.size() / 2] ^= 1;
  EXPECT_THAT(Bundle::deserialize(bytes), isInvalidFile("damaged"));
  EXPECT_THAT(Bundle::load("/no/such.nfb"), isInvalidFile("/no/such.nfb: cannot read"));
}

TEST(Bundle, AnyChangedByteIsReadOrRefused) {
  Bundle small = must(Bundle::load(kFixture));
  small.entries[0].variants.resize(1);
  small.entries[0].variants[0].program.code.clear();
  const std::string original = small.serialize();
  int refused = 0;
  for (size_t at = kHeaderBytes; at < original.size(); ++at) {
    std::string bytes = original;
    bytes[at] = static_cast<char>(~bytes[at]);
    seal(bytes);
    Result<Bundle> read = Bundle::deserialize(bytes);
    if (!read) {
      ASSERT_THAT(read, isInvalidFile("malformed")) << at;
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(Bundle, ACallThatNoProgramFitsListsThoseThatItHas) {
  Rms rms(2, 0, 32);
  Floats y(rms.x.size());
  Status status = fixtureKernel().call({rms.matrix(rms.x), rms.vector(rms.w)}, {rms.matrix(y)});
  EXPECT_THAT(status, isRefused("x=2x32xf32"));
  EXPECT_THAT(status, isRefused("it has cpu forward: x=?x64xf32, w=64xf32"));
  EXPECT_THAT(must(Bundle::load(kFixture)).kernel("layer"), isRefused("it has rms"));
}

TEST(Bundle, CodeForInstructionsThatTheCPULacksIsRefused) {
  Bundle bundle = must(Bundle::load(kFixture));
  for (Variant &variant : bundle.entries[0].variants)
    variant.program.features = "+sse2,+avx9000";
  Rms rms(1);
  EXPECT_THAT(must(bundle.kernel("rms")).run({rms.matrix(rms.x), rms.vector(rms.w)}),
              FailsWith(StatusCode::Unavailable, "lacks (avx9000)"));
}

TEST(Bundle, TheBestVectorsThatTheCPUHasAreChosenInAnyOrder) {
  if (!cpu::checkFeatures("+sse4.2,+avx"))
    GTEST_SKIP() << "needs AVX";
  const Bundle::Entry original = must(Bundle::load(kFixture)).entries[0];
  std::array<std::string, 3> processors = {"+sse2", "+sse4.2,+avx", "+sse4.2,+avx,+avx2,+avx9000"};
  const Rms rms(1);
  const Argument arguments[] = {rms.matrix(rms.x), rms.vector(rms.w), 1e-6};
  do {
    Bundle bundle{{{original.name, original.parameters}}};
    for (const std::string &features : processors)
      for (Variant variant : original.variants) {
        variant.program.features = features;
        bundle.entries[0].variants.push_back(std::move(variant));
      }
    auto plan = must(must(bundle.function("rms"))->prepare({arguments}, Device::cpu()));
    EXPECT_EQ(plan->variant().program.features, "+sse4.2,+avx");
  } while (std::ranges::next_permutation(processors).found);
}

TEST(ObjectLoader, AnObjectThatIsCutShortIsRefused) {
  Program program = must(Bundle::load(kFixture)).entries[0].variants[0].program;
  ASSERT_THAT(cpu::loadObject(program), IsOk());
  while (!program.code.empty()) {
    program.code.pop_back();
    ASSERT_THAT(cpu::loadObject(program), isInvalidFile("machine code"));
  }
}

} // namespace
} // namespace nf::test
