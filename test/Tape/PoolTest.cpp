#include "Bench.h"

#include "Tape/Pool.h"

namespace nf::test {
namespace {

TEST(Placement, BuffersThatLiveTogetherNeverOverlap) {
  std::mt19937 random;
  std::vector<tape::Lifetime> buffers;
  size_t total = 0;
  for (int i = 0; i < 600; ++i) {
    const size_t first = random() % 200;
    buffers.push_back({random() % 5000, first, first + random() % 12});
    total += buffers.back().bytes;
  }
  const auto [offsets, bytes] = tape::place(buffers);
  EXPECT_LT(bytes, total / 8);
  for (size_t a = 0; a < buffers.size(); ++a) {
    ASSERT_EQ(offsets[a] % kAlignment, 0U);
    ASSERT_LE(offsets[a] + buffers[a].bytes, bytes);
    for (size_t b = 0; b < a; ++b)
      ASSERT_FALSE(buffers[a].first <= buffers[b].last && buffers[b].first <= buffers[a].last &&
                   std::max(offsets[a], offsets[b]) <
                       std::min(offsets[a] + buffers[a].bytes, offsets[b] + buffers[b].bytes));
  }
}

using Pool = Bench;

TEST_F(Pool, AChainTakesTwoBuffersAndOneForEachResultThatIsHeld) {
  constexpr size_t kBytes = size_t{8} * 40 * sizeof(float);
  Twin x = noise({8, 40}), w = noise({40});
  Variable first = tape.call(kernel("scale"), x, w), last = first;
  for (int i = 0; i < 19; ++i)
    last = tape.call(kernel("scale"), last, w);
  Profile profile = must(tape.explain());
  EXPECT_EQ(profile.pooledBytes, 3 * kBytes);
  EXPECT_EQ(profile.unpooledBytes, 20 * kBytes);
  ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_THAT(read(first), isClose(exact("scale", {x.host, w.host}, {x.host}).results[0]));
  first = {};
  EXPECT_EQ(must(tape.explain()).pooledBytes, 2 * kBytes);
}

} // namespace
} // namespace nf::test
