// What a tape refuses, and how it says so.
#include "Bench.h"

namespace nf::test {
namespace {

struct Mistake : Bench {
  Twin x = noise({6, 40}), w = noise({40});
};

TEST_F(Mistake, TheFirstFailureStaysAndNamesItsEntry) {
  tape.call(kernel("bump"), w);
  tape.setLabel("layer 2");
  Variable bad = tape.call(kernel("scale"), x, noise({7}));
  tape.backward(tape.call(kernel("energy"), tape.rmsNorm(bad[1], w)));
  EXPECT_FALSE(bad.isTensor());
  EXPECT_THAT(tape.submit(), isRefused("entry 1 (layer 2: scale): w: axis 0 has size 7"));
  EXPECT_EQ(contents(w), floatsOf(w.host));
  tape.clear();
  tape.call(own.kernel("nothing"), x);
  EXPECT_THAT(tape.explain(), isRefused("nothing"));
  tape.clear();
  EXPECT_THAT(tape.submit(), IsOk());
}

TEST_F(Mistake, ChangingASavedTensorBeforeTheBackwardPass) {
  auto recordWith = [&](const std::function<void()> &change) {
    tape.clear();
    Variable y = tape.call(kernel("scale"), x, tape.parameter(w));
    change();
    tape.backward(tape.call(kernel("energy"), y));
    return tape.status();
  };
  EXPECT_THAT(
      recordWith([&] { tape.call(kernel("bump"), w); }),
      isRefused("entry 0 (scale): its backward pass needs w, which entry 1 (bump) changes"));
  TensorView lastRow(static_cast<float *>(x.data) + 200, DType::F32, {40});
  EXPECT_THAT(recordWith([&] { tape.zero(lastRow); }), isRefused("needs x, which entry 1 (zero)"));
  Twin other = noise({40});
  EXPECT_THAT(recordWith([&] { tape.copy(other, lastRow); }), isRefused("entry 1 (copy)"));
  EXPECT_THAT(recordWith([&] { tape.zero(other); }), IsOk());
  tape.call(kernel("bump"), w);
  EXPECT_THAT(tape.submit(), IsOk());
}

TEST_F(Mistake, ChangingAResultInPlace) {
  Variable plain = tape.call(kernel("power"), x, 2);
  Variable y = tape.call(kernel("scale"), plain, tape.parameter(w));
  tape.call(kernel("bump"), plain);
  tape.backward(tape.call(kernel("energy"), y));
  EXPECT_THAT(tape.status(), isRefused("needs x, which entry 2 (bump) changes"));
  tape.clear();
  tape.call(kernel("bump"), tape.call(kernel("scale"), x, tape.parameter(w)).detached());
  EXPECT_THAT(tape.status(), isRefused("s is a result with a gradient"));
}

TEST_F(Mistake, AUseThatAParametersGradientWouldMiss) {
  TensorView row(x.data, DType::F32, {40});
  tape.call(kernel("scale"), tape.parameter(x), row);
  EXPECT_THAT(tape.status(), isRefused("w is another view of the parameter 6x40xf32"));
  tape.clear();
  tape.call(kernel("scale"), x, w);
  tape.parameter(w);
  EXPECT_THAT(tape.status(), isRefused("was used before it was declared"));
  tape.clear();
  Twin other = noise({40}), shared = noise({40});
  tape.parameter(w, {"w", shared});
  tape.parameter(other, {"other", shared});
  EXPECT_THAT(tape.status(), isRefused("overlaps that of the parameter w"));
}

TEST_F(Mistake, ALossThatIsNotOne) {
  tape.backward(tape.call(kernel("scale"), x, tape.parameter(w)));
  EXPECT_THAT(tape.status(), isRefused("the loss is 6x40xf32, but must have one element"));
  tape.clear();
  tape.backward(tape.call(kernel("energy"), x));
  EXPECT_THAT(tape.status(), isRefused("was not computed from a parameter"));
  tape.clear();
  tape.backward({{tape.call(kernel("scale"), x, tape.parameter(w)), w}});
  EXPECT_THAT(tape.status(), isRefused("with the shape of 6x40xf32"));
}

TEST_F(Mistake, AVariableThatIsNotThere) {
  Variable both = tape.call(kernel("add_rms"), x, x, w), old = both["h"];
  EXPECT_THAT(tape.read(old), isRefused("no submit has run"));
  ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_THAT(tape.read(both), isRefused("all the results of add_rms (y, h)"));
  EXPECT_THAT(tape.read(both[2]), isRefused("result 2 of a call that has only 2"));
  EXPECT_THAT(tape.read(both["z"]), isRefused("'z' of a call that gives y, h"));
  EXPECT_THAT(tape.read(tape.gradient(w)), isRefused("not a parameter"));
  EXPECT_THAT(tape.item(old), isRefused("h is 6x40xf32, and not one number"));
  EXPECT_THAT(Tape().read(old), isRefused("from another tape"));
  tape.clear();
  EXPECT_THAT(tape.read(old), isRefused("from before clear()"));
}

TEST_F(Mistake, ABadScalarStopsASubmitBeforeAnythingRuns) {
  Scalar p(0.5), seed(1);
  tape.call(kernel("bump"), w);
  tape.call(kernel("drop"), x, p, seed);
  p.set(1.5);
  EXPECT_THAT(tape.submit(), isRefused("entry 1 (drop): pieces.fuse:"));
  p.set(0);
  seed.set(0.5);
  EXPECT_THAT(tape.submit(), isRefused("seed must be Seed"));
  EXPECT_EQ(contents(w), floatsOf(w.host));
  seed.set(2);
  EXPECT_THAT(tape.submit(), IsOk());
  tape.call(kernel("power"), x, seed);
  EXPECT_THAT(tape.status(), isRefused("n is not a run-time number"));
}

TEST_F(Mistake, TensorsThatDoNotFit) {
  auto failureOf = [&](const std::function<void()> &record) {
    tape.clear();
    record();
    return tape.submit();
  };
  TensorView column(x.data, DType::F32, {6}, {40}), negative(x.data, DType::F32, {-1});
  EXPECT_THAT(failureOf([&] { tape.zero(column); }), isRefused("must be a dense tensor"));
  EXPECT_THAT(failureOf([&] { tape.copy(x, w); }), isRefused("the target must be 6x40xf32"));
  EXPECT_THAT(failureOf([&] { tape.reshape(x, {7, 40}); }), isRefused("do not cover"));
  EXPECT_THAT(failureOf([&] { tape.parameter(negative); }), isRefused("negative size"));
  EXPECT_THAT(failureOf([&] { tape.call(kernel("energy"), x, x); }), isRefused("takes 1 arg"));
  EXPECT_THAT(failureOf([&] { tape.call(own.kernel("energy", Device::sim()), x); }),
              isRefused("another device (sim) than the tape (cpu)"));
  EXPECT_THAT(tape.write(x, w), isRefused("the same type, sizes and strides"));
}

} // namespace
} // namespace nf::test
