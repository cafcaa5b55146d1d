#include "Imported.h"

#include "normfuse/Reference/Interpreter.h"

#include <gmock/gmock.h>

using namespace nf;
using namespace nf::test;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

std::vector<std::string> resultNames(const std::string &body) {
  const Imported imported("def g(x: Tensor[N]):\n y, h = x * 2, x * 3\n return y, h\n"
                          "def f(x: Tensor[N]):\n z = out1 = -x\n return " +
                              body,
                          {tensor(1)});
  std::vector<std::string> names;
  for (auto function = imported.function; names.size() < function.getNumResults();)
    names.push_back(Port::ofResult(function, names.size()).label);
  return names;
}

TEST(Import, NamesResultsAfterTheirVariables) {
  EXPECT_THAT(resultNames("z"), ElementsAre("z"));
  EXPECT_THAT(resultNames("z + 1"), ElementsAre("out"));
  EXPECT_THAT(resultNames("z, -z, z"), ElementsAre("z", "out1", "out2"));
  EXPECT_THAT(resultNames("out1, -z"), ElementsAre("out1", "out1_"));
  EXPECT_THAT(resultNames("g(x)"), ElementsAre("y", "h"));
}

TEST(Import, KeepsEachOpsPlaceAndTheOutermostName) {
  Imported imported("def g(x: Tensor[N]):\n"
                    " inner = exp(x)\n"
                    " last = tanh(inner)\n"
                    " return last\n"
                    "def f(x: Tensor[N]):\n"
                    " y = g(x)\n"
                    " alias = y\n"
                    " total = sum(alias)\n"
                    " return -total\n",
                    {tensor(1)});
  std::vector<std::string> found;
  for (mlir::Operation &op : imported.function.front().without_terminator())
    llvm::raw_string_ostream(found.emplace_back()) << op.getName() << " " << op.getLoc();
  EXPECT_THAT(found, ElementsAre(R"(nf.exp loc("inner"("a.fuse":2:10)))",
                                 R"(nf.tanh loc("y"("a.fuse":3:9)))",
                                 R"(nf.reduce loc("total"("a.fuse":8:10)))",
                                 R"(nf.reshape loc("total"("a.fuse":8:10)))",
                                 R"(nf.neg loc("a.fuse":9:9))"));
}

TEST(Import, CompilesInOnlyTheSizesThatTheSourceReads) {
  const std::string text = "def f(x: Tensor[N, K]):\n"
                           " for i in range(K):\n  x = x * N + x[:, i:i + 1]\n return x";
  EXPECT_EQ(Imported(text, {tensor(2)}, {{"N", 5}, {"K", 2}}).facts.fixed(),
            (SymbolValues{{"K", 2}}));
  EXPECT_THAT(Imported(text, {tensor(2)}).status.message(),
              HasSubstr("a.fuse:2:17: error: this needs the value of K"));
}

TEST(Import, LeavesNoCheckThatItCanProve) {
  Imported imported("def g(x: Tensor[M, 2 * H]): return x[:, :H] * x[:, H:]\n"
                    "def f(x: Tensor[N, 4 * D]):\n"
                    " y = concat((x[:, D // 2:], x[:, :D // 2]), -1) * x[:, ::-1]\n"
                    " return reshape(g(y), (N, -1, 2)), x[1:] - x[:-1]",
                    {tensor(2)});
  ASSERT_EQ(imported.status.message(), "");
  EXPECT_TRUE(imported.function.getOps<RequireOp>().empty());
  EXPECT_EQ(str(shapeOf(resultsOf(imported.function)[0])), "[N, D, 2]");
}

TEST(Import, NamesTheArgumentThatDoesNotFit) {
  const auto error = [](std::vector<ArgumentForm> arguments) {
    return Imported("def f(x: Tensor[..., D], y: Tensor[..., n], n: int): return x", arguments)
        .status.message();
  };
  const int64_t two = 2;
  EXPECT_EQ(error({tensor(2), tensor(2), two}), "");
  EXPECT_EQ(error({tensor(0), tensor(2), two}),
            "x: has 0 axes, but Tensor[..., D] needs at least 1 axis");
  EXPECT_THAT(error({tensor(2), tensor(3), two}), HasSubstr("y: has 3 axes, but"));
  EXPECT_EQ(error({tensor(2), tensor(2, DType::Bool), two}),
            "y: expected Tensor[..., n], found a mask");
  EXPECT_EQ(error({tensor(2), tensor(2), RuntimeFloat()}), "n: expected int, found a float");
  EXPECT_THAT(error({tensor(2), tensor(2), -two}), HasSubstr("y: with these int arguments"));
}

TEST(Import, RefusesAtTheCallWhatOnlyItShows) {
  const auto error = [](const std::string &value, ArgumentForm w = std::monostate()) {
    return Imported("def f(x: Tensor[N], w: Tensor[K] | None): return " + value, {tensor(1), w})
        .status.message();
  };
  EXPECT_THAT(error("x * sum(w)"), HasSubstr(":1:58: error: expected a tensor or a number"));
  EXPECT_THAT(error("x * K"), HasSubstr("'K' has no value"));
  EXPECT_THAT(error("x, w"), HasSubstr("expected a tensor for the result 'w', found None"));
  EXPECT_THAT(error("x, (x, x)"), HasSubstr("one flat tuple"));
  EXPECT_THAT(error("attention(x, x, x)"), HasSubstr("expected a tensor [batch, heads,"));
}

TEST(Import, PlacesTheLibrarysOpsAtTheCall) {
  Imported imported("from normfuse.library import (add_rms_norm_fp8 as g,)\n"
                    "def f(x: Tensor[N, D]):\n return g(x, x, x[0], block=32)",
                    {tensor(2)});
  ASSERT_EQ(imported.status.message(), "");
  std::set<std::string> places;
  for (mlir::Operation &op : imported.function.front().without_terminator()) {
    auto place = op.getLoc()->findInstanceOf<mlir::FileLineColLoc>();
    places.insert(place.getFilename().str() + ":" + std::to_string(place.getLine()));
  }
  EXPECT_THAT(places, ElementsAre("a.fuse:3"));
}

TEST(Import, ReturnsOnlyTheStatesThatChange) {
  Imported imported("def f(n: int, a: State[N], b: State[N]):\n b += a\n return a",
                    {int64_t{1}, tensor(1), tensor(1, DType::F16)});
  ASSERT_EQ(imported.function.getNumResults(), 2U);
  const Port update = Port::ofResult(imported.function, 1);
  EXPECT_EQ(std::tuple(update.role, update.index, update.into),
            std::tuple(Port::Role::Update, 2, std::optional(1)));
  EXPECT_TRUE(typeOf(resultsOf(imported.function)[1]).getElementType().isF16());
  EXPECT_TRUE(Port::ofArgument(imported.function, 0).isState);
}

/// What Python's `list(range(length))[start:stop:step]` holds.
std::vector<double> pythonSlice(int length, std::optional<int> start, std::optional<int> stop,
                                int step) {
  const int low = step > 0 ? 0 : -1, high = length + low;
  const auto place = [&](int i) { return std::clamp(i < 0 ? i + length : i, low, high); };
  const int end = stop ? place(*stop) : step > 0 ? high : low;
  std::vector<double> values;
  for (int i = start ? place(*start) : step > 0 ? low : high; (end - i) * step > 0; i += step)
    values.push_back(i);
  return values;
}

TEST(Import, SlicesAsPythonDoesAtEveryLength) {
  const std::optional<int> bounds[] = {std::nullopt, -7, -3, -1, 0, 1, 2, 7};
  const auto text = [](std::optional<int> i) { return i ? std::to_string(*i) : ""; };
  for (std::optional<int> start : bounds)
    for (std::optional<int> stop : bounds)
      for (int step : {1, 2, 3, -1, -2}) {
        const std::string slice = text(start) + ":" + text(stop) + ":" + text(step);
        const Imported imported("def f(x: Tensor[N]): return x[" + slice + "]", {tensor(1)});
        ASSERT_EQ(imported.status.message(), "") << slice;
        for (int length = 0; length <= 8; ++length) {
          const ReferenceTensor x{{length}, pythonSlice(length, {}, {}, 1)};
          const auto results = interpret(imported.function, {&x, 1}, {});
          ASSERT_EQ(results.status().message(), "") << slice << " of " << length;
          EXPECT_EQ(results->front().values, pythonSlice(length, start, stop, step))
              << slice << " of " << length;
        }
      }
}

} // namespace
