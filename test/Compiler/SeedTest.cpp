// A Seed through the C++ and C APIs, a bundle and the reference.
#include "../Runtime/Rms.h"

#include "normfuse/Compiler/Reference.h"
#include "normfuse/Runtime/CAPI.h"
#include "normfuse/normfuse.h"

namespace nf::test {
namespace {

constexpr int64_t kCount = 128;

TensorView viewOf(auto &&values) { return {values.data(), DType::F32, {kCount}}; }

struct Seeds : testing::Test {
  Floats expected(uint64_t seed) const {
    const std::vector<Argument> arguments{viewOf(ones), 0.5, seed};
    ReferenceValues values = must(evaluateReference(module.source(), "drop", arguments, {}, 0));
    return {values.results[0].values.begin(), values.results[0].values.end()};
  }

  const Module module = must(Module::parse("def drop(x: Tensor[N], p: float, seed: Seed = 3):\n"
                                           "    return dropout(x, p, seed + 1)\n",
                                           "a.fuse"));
  const Floats ones = Floats(kCount, 1);
  Floats y = Floats(kCount), dx = Floats(kCount);
};

TEST_F(Seeds, OnePlanServesEverySeedAndEveryBitCounts) {
  Kernel kernel = must(module.compile("drop", {"?xf32"}));
  std::set<uint64_t> plans;
  std::set<Floats> masks;
  for (int bit = 0; bit < 64; ++bit) {
    const uint64_t seed = ~(uint64_t{1} << bit);
    Pullback pullback = must(kernel.forward({viewOf(ones), 0.5, seed}, {viewOf(y)}));
    ASSERT_THAT(pullback.backward({viewOf(ones)}, {{"x", viewOf(dx)}}), IsOk());
    EXPECT_EQ(y, expected(seed));
    EXPECT_EQ(dx, y);
    plans.insert(pullback.plan().id());
    masks.insert(y);
  }
  EXPECT_EQ(plans.size(), 1U);
  EXPECT_EQ(masks.size(), 64U);
}

TEST_F(Seeds, ABundleKeepsTheDefaultAndTheCheck) {
  Bundle written;
  ASSERT_THAT(module.addToBundle(written, "drop", {"?xf32"}, {}), IsOk());
  Kernel kernel = must(must(Bundle::deserialize(written.serialize(), "a.nfb")).kernel("drop"));
  ASSERT_THAT(kernel.call({viewOf(ones), 0.5}, {viewOf(y)}), IsOk());
  EXPECT_EQ(y, expected(3));
  ASSERT_THAT(kernel.call({viewOf(ones), 0.5, -1}, {viewOf(y)}), IsOk());
  EXPECT_EQ(y, expected(UINT64_MAX));
  EXPECT_THAT(kernel.call({viewOf(ones), 1.5}, {viewOf(y)}),
              isRefused("a.fuse:2:23: error: a probability must be from 0 to 1, but p is 1.5"));
  EXPECT_THAT(kernel.call({viewOf(ones), 0.5, 7.0}, {viewOf(y)}),
              isRefused("seed must be Seed, not a float"));
}

TEST_F(Seeds, CPassesARuntimeInt) {
  Bundle written;
  const std::string path = testing::TempDir() + "seeds.nfb";
  ASSERT_THAT(module.addToBundle(written, "drop", {"?xf32"}, {}), IsOk());
  ASSERT_THAT(written.save(path), IsOk());
  nf_bundle *bundle = nullptr;
  nf_function *drop = nullptr;
  nf_device *device = nullptr;
  ASSERT_EQ(nf_bundle_load(path.c_str(), &bundle), NF_OK);
  std::remove(path.c_str());
  ASSERT_EQ(nf_bundle_function(bundle, "drop", &drop), NF_OK);
  ASSERT_EQ(nf_device_open("cpu", &device), NF_OK);

  Floats x = ones;
  nf_argument arguments[3] = {{NF_TENSOR, NF_F32, 1, 0, x.data(), {kCount}, {1}},
                              {.kind = NF_FLOAT, .real = 0.5}};
  const nf_argument result{NF_TENSOR, NF_F32, 1, 0, y.data(), {kCount}, {1}};
  const nf_call call{arguments, 3, 0, &result, 1};
  ASSERT_EQ(nf_function_parameter_default(drop, 2, &arguments[2]), 1);
  EXPECT_EQ(arguments[2].kind, NF_RUNTIME_INT);
  arguments[2].integer = INT64_MAX;
  EXPECT_EQ(nf_run(drop, device, &call, nullptr), NF_OK) << nf_last_error();
  EXPECT_EQ(y, expected(INT64_MAX));
  arguments[2].kind = NF_INT;
  EXPECT_EQ(nf_run(drop, device, &call, nullptr), NF_INVALID_ARGUMENT);
  EXPECT_THAT(nf_last_error(), testing::HasSubstr("NF_RUNTIME_INT"));

  nf_device_free(device);
  nf_function_free(drop);
  nf_bundle_free(bundle);
}

} // namespace
} // namespace nf::test
