// What the disk cache tells apart, and that a hit is what a compilation would give.
#include "../Runtime/Rms.h"
#include "TemporaryFolder.h"

#include "normfuse/Compiler/Cache.h"
#include "normfuse/normfuse.h"

#include <cfenv>
#include <thread>

namespace nf::test {
namespace {

const std::string kSource = R"(
def rms(x: Tensor[N, D], w: Tensor[D], eps: float = 1e-6):
    return rms_norm(x, w, eps)

def twice(x: Tensor[N, D], w: Tensor[D]):
    y = x * w
    return y + y

def product(x: Tensor[M, K], w: Tensor[K, N]):
    return x @ w

def picked(table: Tensor[V, D], ids: Int[N]):
    return table[ids]
)";

uint64_t compilationsOf(auto work) {
  const uint64_t before = stats().compilations;
  work();
  return stats().compilations - before;
}

/// Each module is new, so it finds nothing in memory.
Module fresh() { return must(Module::parse(kSource)); }

std::string bundled(const Module &module, const std::string &name, List<std::string> types,
                    const BuildOptions &options = {}) {
  Bundle bundle;
  EXPECT_THAT(module.addToBundle(bundle, name, types, options), IsOk());
  return bundle.serialize();
}

struct Caches : testing::Test {
  Caches() { setCacheOptions({{folder.path}}); }
  ~Caches() override { setCacheOptions(std::nullopt); }

  const Module uncached = fresh(); // Parsed before the cache is switched on.
  TemporaryFolder folder;
};

TEST_F(Caches, AnotherModuleCompilesNeitherDirectionAgain) {
  for (const Device &device : {Device::cpu(), Device::sim()}) {
    auto run = [&] { Rms(7).expectOf(must(fresh().kernel("rms", device))); };
    const CacheStats before = cacheStats();
    EXPECT_EQ(compilationsOf(run), 3U);
    EXPECT_EQ(compilationsOf(run), 0U);
    EXPECT_EQ(cacheStats().writes - before.writes, 3U);
    EXPECT_EQ(cacheStats().hits - before.hits, 3U);
  }
}

TEST_F(Caches, DamagedEntriesAreRebuilt) {
  auto run = [&] { Rms(7).expectOf(must(fresh().kernel("rms"))); };
  run();
  for (const fs::path &entry : folder.entries())
    fs::resize_file(entry, fs::file_size(entry) - 1);
  EXPECT_EQ(compilationsOf(run), 3U);
  EXPECT_EQ(compilationsOf(run), 0U);
}

TEST_F(Caches, AFolderThatCannotBeMadeIsNoError) {
  setCacheOptions({{"/dev/null/cache"}});
  Rms(7).expectOf(must(fresh().kernel("rms")));
}

TEST_F(Caches, ThreadsFillItAtOnce) {
  auto run = [] { Rms(7).expectOf(must(fresh().kernel("rms"))); };
  std::vector<std::jthread> threads(4);
  for (std::jthread &thread : threads)
    thread = std::jthread(run);
  threads.clear();
  EXPECT_EQ(compilationsOf(run), 0U);
}

TEST_F(Caches, EachPartOfTheKeyCounts) {
  struct Case {
    std::string text = kSource, fileName = "a.fuse";
    int firstLine = 1;
    std::string function = "twice", x = "4x8xf32", w = "8xf32";
    BuildOptions options;
    int rounding = FE_TONEAREST;
  };
  const Case cases[] = {
      {},
      {.text = kSource + "# More.\n"},
      {.fileName = "b.fuse"},
      {.firstLine = 2},
      {.function = "rms"},
      {.x = "5x8xf32"},
      {.x = "4x8xbf16"},
      {.x = "4x8xf32:1,0"},
      {.options = {.gradients = {"x"}}},
      {.options = {{.cpu = "x86-64"}}},
      {.options = {{.cpu = "x86-64-v2"}}},
      {.options = {{.schedule = {{"unroll", 1}}}}},
      {.options = {{.tape = {.pinned = {"y"}}}}},
      {.options = {{.tape = {.recomputed = {"y"}}}}},
      {.options = {{.tape = {.budget = 1 << 20}}}},
      {.options = {{Target::SM80}}},
      {.options = {{Target::SM90A}}},
      {.options = {{.target = Target::SM80, .precision = Precision::TF32}}},
      {.rounding = FE_UPWARD},
  };
  for (uint64_t expected : {2, 0})
    for (const Case &each : cases) {
      auto explain = [&] {
        std::fesetround(each.rounding);
        const Module module = must(Module::parse(each.text, each.fileName, each.firstLine));
        EXPECT_THAT(module.explain(each.function, {each.x, each.w}, each.options), IsOk());
        std::fesetround(FE_TONEAREST);
      };
      EXPECT_EQ(compilationsOf(explain), expected) << "case " << &each - cases;
    }
}

TEST_F(Caches, AnEntryServesTheSizesThatWouldCompileToTheSameBytes) {
  for (Target target : {Target::CPU, Target::SM80}) {
    uint64_t withCache = 0, without = 0;
    for (int64_t width : {0, 3, 5, 64, 72, 4096, 4104, 70000, 80000}) {
      const BuildOptions options{.target = {target}, .examples = {{{"N", 100}, {"D", width}}}};
      const std::vector<std::string> types = {"?x?xf32", "?xf32"};
      std::string got, expected;
      withCache += compilationsOf([&] { got = bundled(fresh(), "rms", types, options); });
      without += compilationsOf([&] { expected = bundled(uncached, "rms", types, options); });
      EXPECT_TRUE(got == expected) << width;
    }
    EXPECT_LT(withCache, without / 2);
  }
}

TEST_F(Caches, AnotherBatchSizeHits) {
  Rms(1001).expectOf(must(fresh().kernel("rms")));
  EXPECT_EQ(compilationsOf([&] { Rms(1003).expectOf(must(fresh().kernel("rms"))); }), 0U);
}

TEST_F(Caches, FallbacksTensorMapsAndIndexChecksComeBack) {
  auto both = [](const Module &module) {
    return bundled(module, "product", {"4096x512xbf16", "512x4096xbf16"}, {{Target::SM90A}}) +
           bundled(module, "picked", {"?x8xf32", "?xi64"});
  };
  const std::string compiled = both(fresh());
  ASSERT_TRUE(compiled.find("cp.async.bulk.tensor") != std::string::npos);
  EXPECT_EQ(compilationsOf([&] { EXPECT_TRUE(both(fresh()) == compiled); }), 0U);
}

TEST_F(Caches, AConstantIsStillPackedOnlyOnce) {
  constexpr int64_t kRows = 40, kSide = 96;
  auto run = [] {
    Floats x(kRows * kSide, 1), w(kSide * kSide, 2), y(x.size());
    auto matrix = [](Floats &values) {
      return TensorView(values.data(), DType::F32, {std::ssize(values) / kSide, kSide});
    };
    const Kernel kernel = must(fresh().kernel("product"));
    const Constant frozen{matrix(w)};
    ASSERT_THAT(kernel.call({matrix(x), frozen}, {matrix(y)}), IsOk());
    std::ranges::fill(w, 3);
    ASSERT_THAT(kernel.call({matrix(x), frozen}, {matrix(y)}), IsOk());
    EXPECT_THAT(y, testing::Each(2 * kSide));
    ASSERT_THAT(kernel.call({matrix(x), matrix(w)}, {matrix(y)}), IsOk());
    EXPECT_THAT(y, testing::Each(3 * kSide));
  };
  EXPECT_EQ(compilationsOf(run), 2U);
  EXPECT_EQ(compilationsOf(run), 0U);
}

} // namespace
} // namespace nf::test
