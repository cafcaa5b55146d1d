// A value that is pinned can be read after the step, from a tape or from a pullback.
#include "Bench.h"

namespace nf::test {
namespace {

class Pinned : public AnyDevice {
protected:
  Module pinning = module().withTape({.pinned = {"a"}});
  Kernel whole = must(pinning.kernel("whole_shared", device));
};

INSTANTIATE_TEST_SUITE_P(, Pinned, testing::Values("cpu", "sim"),
                         [](const auto &info) { return info.param; });

TEST_P(Pinned, ATapeGivesACopyThatOutlivesTheBackwardPass) {
  Variable loss = tape.call(whole, tape.parameter(x), tape.parameter(w));
  tape.backward(loss);
  Variable a = tape.pinned(loss, "a");
  ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_THAT(read(a), isClose(exact("scale", {x.host, w.host}, {x.host}).results[0]));
  EXPECT_THAT(read(tape.gradient(w)),
              isClose(exact("whole_shared", {x.host, w.host}).gradients[1]));

  tape.pinned(loss, "h");
  EXPECT_THAT(tape.status().message(), testing::HasSubstr("no pinned value 'h'; it has 'a'"));
}

TEST_P(Pinned, APullbackGivesAViewOfItsTape) {
  std::vector<NamedTensor> results = must(whole.allocateResults({x, w}));
  Pullback pullback = must(whole.forward({x, w}, {results[0].tensor}));
  EXPECT_THAT(contents(must(pullback.pinned("a"))),
              isClose(exact("scale", {x.host, w.host}, {x.host}).results[0]));
}

} // namespace
} // namespace nf::test
