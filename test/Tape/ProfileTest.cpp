#include "Bench.h"

namespace nf::test {
namespace {

using testing::HasSubstr;

using Profiles = Bench;

TEST_F(Profiles, AnEntryHasItsNameFlopsBytesAndTime) {
  constexpr int64_t kM = 16, kK = 32, kN = 64;
  Twin x = noise({kM, kK}), w = noise({kK, kN}), b = noise({kN});
  tape.setLabel("mlp");
  tape.matMulBiasRelu(x, w, b);
  tape.zero(b);
  Profile profile = must(tape.profile());
  const Profile::Entry &product = profile.entries[0], &zero = profile.entries[1];
  EXPECT_EQ(product.name, "mlp: matMulBiasRelu");
  EXPECT_EQ(product.flops, 2 * kM * kK * kN + 2 * kM * kN);
  EXPECT_EQ(product.bytes, 4 * (kM * kK + kK * kN + kN + kM * kN));
  EXPECT_EQ(zero.bytes, 4 * kN);
  EXPECT_GT(product.time.value().length, 0);
  EXPECT_EQ(zero.time.value().start, product.time.value().length);
  EXPECT_THAT(contents(b), testing::Each(0));
}

struct CardProfiles : Bench {
  CardProfiles() : Bench("card") {}
};

TEST_F(CardProfiles, TimesAreTheDriversAndTheSimulatorHasNone) {
  Twin x = noise({4});
  tape.zero(x);
  tape.zero(x);
  EXPECT_FALSE(must(tape.profile()).entries[0].time);
  driver.eventElapsedTime = [](float *milliseconds, auto...) {
    *milliseconds = 250;
    return cuda::Code::Success;
  };
  Profile::Interval second = must(tape.profile()).entries[1].time.value();
  EXPECT_EQ(second.start, 0.25);
  EXPECT_EQ(second.length, 0.25);
}

TEST(ProfileText, TheTableAddsUpEntriesOfOneName) {
  Profile profile{{{"é", false, 1, 2000, 2048, 16, {{0, 1e-6}}},
                   {"é", false, 1, 2000, 2048, 16, {{1e-6, 1e-6}}},
                   {"é", true, 2, 6000, 100, 0, {{2e-6, 2e-6}}}},
                  512,
                  3 << 20};
  EXPECT_EQ(profile.str(),
            R"(entry        calls  kernels   FLOPs    moved  saved     ms   share  GFLOP/s  GB/s
é                2        2   4.0 k  4.0 KiB   32 B  0.002   50.0%      2.0   2.0
é, backward      1        2   6.0 k    100 B    0 B  0.002   50.0%      3.0   0.1
total            3        4  10.0 k  4.1 KiB   32 B  0.004  100.0%      2.5   1.0
pool: 512 B, for buffers of 3.0 MiB)");
}

TEST(ProfileText, ATraceKeepsAnyNameAsText) {
  Profile profile{{{"a\"\\\né\xff", true, 1, 2, 3, 4, {{0.5, 2e-6}}}, {"b"}}};
  EXPECT_THAT(profile.chromeTrace(),
              HasSubstr(R"({"name": "a\u0022\u005c\u000aé\ufffd", "cat": "backward", "pid": 0, )"
                        R"("tid": 0, "ph": "X", "ts": 500000.000, "dur": 2.000, "args": )"));
  EXPECT_THAT(profile.chromeTrace(), HasSubstr(R"("ph": "i", "s": "t", "ts": 1,)"));
}

} // namespace
} // namespace nf::test
