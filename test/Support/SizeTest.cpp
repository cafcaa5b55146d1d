#include "normfuse/Support/Layout.h"
#include "normfuse/Support/SizeFacts.h"
#include "normfuse/Support/SizeReader.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace nf;

namespace {

const Size n = Size::symbol("N"), d = Size::symbol("D");

TEST(Size, EqualPolynomialsAreEqual) {
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(floorDiv(d, 2) + (d - floorDiv(d, 2)), d);
  EXPECT_EQ(floorDiv(6 * n * d, 3 * d), 2 * n);
  EXPECT_EQ(min(floorDiv(d, 2), d), floorDiv(d, 2));
  EXPECT_NE(n, d);
}

TEST(Size, AStrideMayBeNegative) {
  Size stride = strideSymbol("x", 0);
  EXPECT_EQ(max(stride, -stride).evaluate({{*stride.asSymbol(), -3}}), 3);
}

TEST(Size, FailedArithmeticHasNoValue) {
  EXPECT_FALSE((Size(INT64_MAX) + 1).isValid());
  EXPECT_EQ((n * d).evaluate({{"N", INT64_MAX}, {"D", 2}}), std::nullopt);
  EXPECT_EQ(floorDiv(n, d).evaluate({{"N", 1}, {"D", 0}}), std::nullopt);
  EXPECT_EQ(n.evaluate({}), std::nullopt);
  Size growing = n + d + 1;
  for (int i = 0; i < 40; ++i)
    growing *= growing;
  EXPECT_FALSE(growing.isValid());
}

TEST(Size, RefusesMalformedText) {
  for (const char *text : {"", "N +", "min(N)", "f(1, 2)", "1x", "N D", "99999999999999999999"})
    EXPECT_EQ(Size::parse(text), std::nullopt) << text;
}

TEST(SizeReader, KnowsAPartAgainWhereverItStands) {
  SizeReader reader;
  const Size quarter = floorDiv(n, 4);
  EXPECT_EQ(reader.parse("min(floordiv(N, 4), D) + 1"), min(quarter, d) + 1);
  EXPECT_EQ(reader.parse("2 * floordiv(N, 4) - min(floordiv(N, 4), D)"),
            2 * quarter - min(quarter, d));
  EXPECT_EQ(reader.parse("max(floordiv(N, 4), D)"), max(quarter, d));
  for (const char *text : {"floordiv(N, 4", "floordiv(N, 4))", "f(N, 4)", "f(N, 4)"})
    EXPECT_EQ(reader.parse(text), std::nullopt) << text;
}

struct Sample {
  Size size;
  int64_t value;
};

Sample randomSample(std::mt19937 &random, const SymbolValues &values, int depth) {
  if (depth == 0) {
    int64_t pick = random() % 12;
    return pick < 3   ? Sample{n, values.at("N")}
           : pick < 6 ? Sample{d, values.at("D")}
                      : Sample{pick - 8, pick - 8};
  }
  Sample a = randomSample(random, values, depth - 1), b = randomSample(random, values, depth - 1);
  unsigned pick = random() % 6;
  if (pick == 0)
    return {min(a.size, b.size), std::min(a.value, b.value)};
  if (pick == 1)
    return {max(a.size, b.size), std::max(a.value, b.value)};
  if (pick == 2)
    return {a.size * b.size, a.value * b.value};
  if (pick == 3 && b.value != 0)
    return {floorDiv(a.size, b.size), int64_t(std::floor(double(a.value) / double(b.value)))};
  return pick == 4 ? Sample{a.size - b.size, a.value - b.value}
                   : Sample{a.size + b.size, a.value + b.value};
}

TEST(Size, AgreesWithIntegerArithmetic) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 4000; ++trial) {
    SymbolValues values{{"N", random() % 7}, {"D", random() % 7}};
    auto [size, value] = randomSample(random, values, 3);
    ASSERT_EQ(size.evaluate(values), value) << size.str();
    ASSERT_EQ(size.substitute(values), value) << size.str();
    ASSERT_EQ(Size::parse(size.str()), size) << size.str();
    ASSERT_TRUE(value >= 0 || !size.isNonNegative()) << size.str();
  }
}

TEST(SizeFacts, GuardsWhatItAnswers) {
  SizeFacts facts({{"D", 64}}, {{"N", 10}});
  EXPECT_TRUE(facts.isAtMost(d, 64));
  EXPECT_FALSE(facts.isAtMost(Size::symbol("unknown"), 64));
  EXPECT_TRUE(facts.guards().empty());

  EXPECT_FALSE(facts.isAtMost(n * d, 600));
  ASSERT_EQ(facts.guards().size(), 1U);
  EXPECT_TRUE(facts.guards()[0].holds({{"N", 10}}));
  EXPECT_FALSE(facts.guards()[0].holds({{"N", 9}}));

  EXPECT_TRUE(facts.areMultiples(std::vector{n, d}, 2));
  EXPECT_FALSE(facts.guards().back().holds({{"N", 11}}));
}

} // namespace
