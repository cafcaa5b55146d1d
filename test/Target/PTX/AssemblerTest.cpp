// ptxas accepts every kernel for both targets, and keeps the norms in registers.
#include "Harness.h"
#include "Ptxas.h"

namespace nf::test {
namespace {

using enum DType;

class Assembler : public testing::TestWithParam<Target> {
protected:
  void SetUp() override {
    if (!hasPtxas())
      GTEST_SKIP() << "ptxas was not found";
  }

  static void expectAssembles(const Case &call, bool mayUseLocalMemory) {
    NF_ASSERT_ASSIGN(programs, programsOf(call));
    for (const Program &program : programs)
      EXPECT_EQ(complaintsOfPtxas(program, mayUseLocalMemory), "")
          << call.str() << ": " << program.launches[0].schedule;
  }
};
INSTANTIATE_TEST_SUITE_P(, Assembler, testing::Values(Target::SM80, Target::SM90A),
                         [](const auto &info) { return std::string(nameOf(info.param)); });

TEST_P(Assembler, SpillsNothingOfTheNorms) {
  for (const char *function : {"rms", "layer"})
    for (DType dtype : {BF16, F32})
      for (int64_t width : {128, 256, 768, 1024, 2048, 4096, 4099, 8192, 12288, 16384, 65536})
        expectAssembles({function, 1, width, dtype, GetParam()}, /*mayUseLocalMemory=*/false);
}

TEST_P(Assembler, SpillsNothingOfFusedNorms) {
  for (const char *function : {"add_rms", "gated_rms", "probabilities", "scaled_tanh"})
    for (int64_t width : {128, 4096, 16384})
      expectAssembles({function, 1, width, F16, GetParam()}, /*mayUseLocalMemory=*/false);
}

TEST_P(Assembler, SpillsNothingOfImageNorms) {
  for (const char *function : {"group", "batch", "over_channels"}) {
    for (bool isChannelsLast : {false, true}) {
      Case call = image(function, 1, 128, 1024, isChannelsLast);
      call.target = GetParam();
      expectAssembles(call, /*mayUseLocalMemory=*/false);
    }
  }
}

TEST_P(Assembler, TakesEveryKindOfKernel) {
  for (const Case &call :
       std::vector<Case>{{"waves", 1, 100, F32},
                         {"waves", 1, 100, F64},
                         {"spread", 1, 7, F16},
                         {"block_scaled", 1, 4096},
                         {"rotary", 1, 128},
                         image("group", 1, 8, 1 << 20, false),
                         {.function = "group", .width = 8, .isWidthOpen = true, .pixels = 1},
                         {"layer", 1, 1, BF16},
                         {"layer", 1, 40000, F64},
                         {"layer", 1, 262144, BF16},
                         {"probabilities", 1, 2000000, F32},
                         {.function = "layer", .isWidthOpen = true}}) {
    Case forTarget = call;
    forTarget.target = GetParam();
    expectAssembles(forTarget, /*mayUseLocalMemory=*/true);
  }
}

} // namespace
} // namespace nf::test
