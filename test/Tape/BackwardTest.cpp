// The gradients of a tape's entries are those of the same work in one function.
#include "Bench.h"

namespace nf::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Backward : public AnyDevice {
protected:
  using Source = std::function<Kernel(std::string_view)>;

  Variable recordShared(const Source &get) {
    Variable a = tape.call(get("scale"), tape.parameter(x), tape.parameter(w));
    auto [y, h] = tape.call(get("add_rms"), tape.call(get("mix"), a, a), a, w).unpack<2>();
    return tape.call(get("energy"), tape.call(get("mix"), y, tape.call(get("scale"), h, w)));
  }
  void expectGradients(const Exact &expected, float factor = 1) {
    ASSERT_THAT(tape.submit(), IsOk());
    EXPECT_THAT(read(tape.gradient(x)), isClose(expected.gradients[0], factor));
    EXPECT_THAT(read(tape.gradient(w)), isClose(expected.gradients[1], factor));
  }
  Variable recordSimple() { return tape.call(kernel("energy"), tape.call(kernel("scale"), x, w)); }
  std::vector<std::string> entries() {
    std::vector<std::string> names;
    for (const Profile::Entry &entry : must(tape.explain()).entries)
      names.push_back((entry.isBackward ? "-" : "") + entry.name);
    return names;
  }
};

INSTANTIATE_TEST_SUITE_P(, Backward, testing::Values("cpu", "sim", "cuda"),
                         [](const auto &info) { return info.param; });

TEST_P(Backward, ATensorUsedTwiceGetsTheSumWithNoOtherEntry) {
  Variable loss = recordShared([&](std::string_view name) { return kernel(name); });
  tape.backward(loss);
  Exact expected = exact("whole_shared", {x.host, w.host});
  expectGradients(expected);
  EXPECT_NEAR(must(tape.item(loss)), expected.results[0][0], 1e-6);
  EXPECT_THAT(entries(), ElementsAre("scale", "mix", "add_rms", "scale", "mix", "energy", "-energy",
                                     "-mix", "-scale", "-add_rms", "-mix", "-mix", "-scale"));
}

TEST_P(Backward, ABundleServesAnyUseOfItsFunctions) {
  const std::string rows = "?x40xf32", row = "40xf32";
  BuildOptions options{{must(device.info()).target}, /*backward=*/true};
  options.accumulate = true;
  Bundle bundle;
  ASSERT_THAT(own.addToBundle(bundle, "scale", {rows, row}, options), IsOk());
  ASSERT_THAT(own.addToBundle(bundle, "mix", {rows, rows}, options), IsOk());
  ASSERT_THAT(own.addToBundle(bundle, "add_rms", {rows, rows, row}, options), IsOk());
  options.accumulate = false;
  ASSERT_THAT(own.addToBundle(bundle, "energy", {rows}, options), IsOk());
  auto get = [&](std::string_view name) { return must(bundle.kernel(name, device)); };
  tape.backward(recordShared(get));
  expectGradients(exact("whole_shared", {x.host, w.host}));

  tape.clear();
  Variable a = tape.call(get("scale"), x, tape.parameter(w));
  tape.backward(tape.call(get("energy"), tape.call(get("add_rms"), a, x, w)["y"]));
  ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_THAT(read(tape.gradient(w)),
              isClose(exact("whole_unused", {x.host, w.host}).gradients[1]));

  tape.clear();
  tape.parameter(x, into("x", x));
  tape.backward(tape.call(get("energy"), x));
  EXPECT_THAT(tape.status(), isRefused("--accumulate"));
}

TEST_P(Backward, TheReadyMadeCalls) {
  Twin image = noise({2, 4, 8}), g = noise({8}), m = noise({8, 8}), b = noise({8}), c = noise({4}),
       dy = noise({2, 4, 8});
  for (const Twin *tensor : {&image, &g, &m, &b, &c})
    tape.parameter(*tensor);
  Variable h = tape.layerNorm(tape.matMulBiasRelu(tape.rmsNorm(image, g), m, b), g, b);
  Variable y = tape.groupNormSilu(h, 2, c, c);
  tape.backward({{y, dy}});
  ASSERT_THAT(tape.submit(), IsOk());
  Exact expected =
      exact("whole_ready_made", {image.host, g.host, m.host, b.host, c.host}, {dy.host});
  EXPECT_THAT(read(y), isClose(expected.results[0]));
  for (size_t i = 0; const Twin *tensor : {&image, &g, &m, &b, &c})
    EXPECT_THAT(read(tape.gradient(*tensor)), isClose(expected.gradients[i++]));
}

TEST_P(Backward, ARootMayAlsoFeedAnother) {
  Twin da = noise({6, 40}), db = noise({6, 40});
  Variable a = tape.call(kernel("scale"), tape.parameter(x), tape.parameter(w));
  tape.backward({{a, da}, {tape.call(kernel("scale"), a, w), db}});
  expectGradients(exact("whole_roots", {x.host, w.host}, {da.host, db.host}));
  EXPECT_EQ(contents(da), floatsOf(da.host));
}

TEST_P(Backward, AViewSharesTheGradientOfItsTensor) {
  Variable a = tape.call(kernel("scale"), tape.parameter(x), tape.parameter(w));
  Variable turned = tape.reshape(a, {6, 40}, {1, 6});
  tape.backward(tape.call(kernel("energy"), tape.call(kernel("mix"), a, turned)));
  expectGradients(exact("whole_turned", {x.host, w.host}));
}

TEST_P(Backward, ASecondPassAddsToTheFirst) {
  tape.parameter(x);
  tape.parameter(w);
  Variable loss = recordSimple();
  tape.backward(loss);
  tape.backward(loss);
  expectGradients(exact("whole_simple", {x.host, w.host}), 2);
}

TEST_P(Backward, ATensorThatNeedsNoGradientCostsNone) {
  auto record = [&](bool wantsX) {
    tape.clear();
    tape.parameter(w);
    if (wantsX)
      tape.parameter(x);
    tape.call(kernel("scale"), x, w);
    tape.backward(recordSimple());
    return must(tape.explain()).entries.back().bytes;
  };
  const int64_t both = record(true);
  EXPECT_LE(record(false), both - 6 * 40 * 4);
  EXPECT_THAT(entries(), ElementsAre("scale", "scale", "energy", "-energy", "-scale"));
  EXPECT_FALSE(tape.gradient(x).isTensor());
}

TEST_P(Backward, NothingFlowsThroughADetachedTensor) {
  Variable a = tape.call(kernel("power"), tape.parameter(x), 1);
  Variable b = tape.call(kernel("scale"), a.detached(), tape.parameter(w));
  tape.backward(tape.call(kernel("energy"), b));
  ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_THAT(read(tape.gradient(w)),
              isClose(exact("whole_simple", {x.host, w.host}).gradients[1]));
  EXPECT_FALSE(tape.gradient(x).isTensor());
}

TEST_P(Backward, WithGradientsOffNothingIsSaved) {
  tape.parameter(w);
  EXPECT_TRUE(tape.rmsNorm(x, w).needsGradient());
  tape.enableGradients(false);
  EXPECT_FALSE(tape.rmsNorm(x, w).needsGradient());
  Profile profile = must(tape.explain());
  EXPECT_EQ(profile.entries[0].savedBytes, 6 * sizeof(float));
  EXPECT_EQ(profile.entries[1].savedBytes, 0U);
}

TEST_P(Backward, TheCallersBuffersAreOverwrittenOrAddedTo) {
  auto ones = [] { return 1; };
  Twin dx = filled({6, 40}, ones), total = filled({40}, [] { return 0; }), spare = noise({40}),
       stale = filled({40}, ones);
  tape.parameter(x, {"x", dx});
  tape.parameter(w, into("w", total));
  tape.parameter(spare, {"spare", stale});
  tape.backward(recordSimple());
  for (int replay = 0; replay < 3; ++replay)
    ASSERT_THAT(tape.submit(), IsOk());
  Exact expected = exact("whole_simple", {x.host, w.host});
  EXPECT_THAT(contents(dx), isClose(expected.gradients[0]));
  EXPECT_THAT(contents(total), isClose(expected.gradients[1], 3));
  EXPECT_THAT(contents(stale), Each(0));
  EXPECT_FALSE(tape.gradient(spare).isTensor());
}

TEST_P(Backward, AGradientMayHaveAWiderTypeThanItsParameter) {
  w = noise({40}, DType::BF16);
  Twin dw = noise({40});
  tape.parameter(w, {"w", dw});
  tape.backward(recordSimple());
  ASSERT_THAT(tape.submit(), IsOk());
  ASSERT_THAT(tape.submit(), IsOk());
  Floats values = floatsOf(w.host);
  Exact expected = exact("whole_simple", {x.host, TensorView(values.data(), DType::F32, {40})});
  EXPECT_THAT(contents(dw), isClose(expected.gradients[1]));
}

} // namespace
} // namespace nf::test
