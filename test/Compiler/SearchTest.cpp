// The search for a schedule, on made-up times and a clock that only work moves.
#include "../../lib/Compiler/Tuning/Choices.h"
#include "../../lib/Compiler/Tuning/Outputs.h"
#include "../Runtime/Rms.h"

#include <set>

namespace nf::test {
namespace {

using namespace tuning;
using Outcome = TuningStep::Outcome;

int64_t valueOf(const SymbolValues &schedule, const std::string &name) {
  return schedule.contains(name) ? schedule.at(name) : 0;
}

struct Searches : testing::Test, Contest {
  Result<std::optional<Exclusion>> enter(const SymbolValues &schedule) override {
    now += 1;
    EXPECT_EQ(std::ranges::count(entered, schedule), 0) << scheduleText(schedule);
    entered.push_back(schedule);
    std::optional<Exclusion> exclusion = exclude(schedule);
    if (!exclusion)
      ready.insert(schedule);
    return exclusion;
  }
  Result<double> time(const SymbolValues &schedule) override {
    EXPECT_TRUE(ready.contains(schedule)) << scheduleText(schedule);
    now += 0.01;
    return cost(schedule);
  }
  void withdraw(const SymbolValues &schedule) override { EXPECT_EQ(ready.erase(schedule), 1U); }

  TunedPass run() { return must(search(*this, options)); }

  double now = 0;
  std::function<Result<double>(const SymbolValues &)> cost;
  std::function<std::optional<Exclusion>(const SymbolValues &)> exclude = [](const auto &) {
    return std::nullopt;
  };
  std::vector<SymbolValues> entered;
  std::set<SymbolValues> ready = {SymbolValues()};
  std::vector<TuningStep> steps;
  SearchOptions options{.choices = {{"a", {1, 2, 3}}, {"b", {1, 2}}, {"c", {1}}},
                        .clock = [&] { return now; },
                        .deadline = 1000,
                        .report =
                            [&](const TuningStep &step) {
                              steps.push_back(step);
                              return Status();
                            }};
};

TEST_F(Searches, KeepWhatHelpsAndNothingElse) {
  cost = [](const auto &s) {
    return 10.0 + std::abs(valueOf(s, "a") - 2) + std::abs(valueOf(s, "b") - 1);
  };
  const TunedPass pass = run();
  EXPECT_EQ(scheduleText(pass.schedule), "a=2,b=1");
  EXPECT_DOUBLE_EQ(pass.defaultSeconds, 13);
  EXPECT_DOUBLE_EQ(pass.seconds, 10);
  EXPECT_EQ(pass.timed, std::ssize(entered));
  EXPECT_FALSE(pass.ranOutOfTime);
  EXPECT_EQ(ready.size(), 2U);
  EXPECT_EQ(steps.back().str(), "inference a=2,b=1: 10000000.00 us, 1.30x, wins the rematch");
}

TEST_F(Searches, FindChoicesThatPayOnlyTogether) {
  cost = [](const auto &s) {
    const bool a = valueOf(s, "a") == 3, c = s.contains("c");
    return s.empty() ? 1 : a && c ? 0.7 : a && s.size() == 1 ? 1.05 : 2;
  };
  EXPECT_EQ(scheduleText(run().schedule), "a=3,c=1");
}

TEST_F(Searches, DropAnOverrideThatALaterOneMakesHarmful) {
  cost = [](const auto &s) {
    const double withA = valueOf(s, "a") == 1 ? 0.9 : 1;
    return !s.contains("c") ? withA : s.contains("a") ? 0.8 : 0.5;
  };
  EXPECT_EQ(scheduleText(run().schedule), "c=1");
}

TEST_F(Searches, NeverTimeWhatIsExcluded) {
  cost = [](const auto &s) { return s.contains("a") ? 0.1 : 1.0; };
  exclude = [](const auto &s) {
    return s.contains("a") ? std::optional(Exclusion{Outcome::OtherResults, "y differs"})
                           : std::nullopt;
  };
  const TunedPass pass = run();
  EXPECT_TRUE(pass.schedule.empty());
  EXPECT_GE(pass.skipped, 3);
  EXPECT_EQ(steps[1].str(), "inference a=1: skipped, y differs");
}

TEST_F(Searches, LeaveTheDefaultToAWinnerThatWasLucky) {
  cost = [&](const auto &s) { return !s.empty() && steps.size() == 1 ? 0.5 : 1.0; };
  const TunedPass pass = run();
  EXPECT_EQ(steps[1].outcome, Outcome::Faster);
  EXPECT_EQ(steps.back().outcome, Outcome::LostRematch);
  EXPECT_TRUE(pass.schedule.empty());
  EXPECT_EQ(pass.seconds, pass.defaultSeconds);
}

TEST_F(Searches, AreNotFooledByAMachineThatSpeedsUp) {
  cost = [&](const auto &) { return std::pow(0.97, now * 100); };
  EXPECT_TRUE(run().schedule.empty());
}

TEST_F(Searches, TellAGainFromNoise) {
  std::mt19937 random(1);
  auto winsOf = [&](double gain) {
    cost = [&](const auto &s) {
      return (s.contains("c") ? 1 - gain : 1) * (1 + 0.2 * random() / std::mt19937::max());
    };
    int wins = 0;
    for (int i = 0; i < 100; ++i) {
      now = 0, entered = {}, ready = {SymbolValues()};
      wins += run().schedule.empty() ? 0 : 1;
    }
    return wins;
  };
  EXPECT_LE(winsOf(0), 2);
  EXPECT_GE(winsOf(0.15), 95);
}

TEST_F(Searches, EndInTimeForTheRematch) {
  cost = [](const auto &s) { return 10.0 - valueOf(s, "a"); };
  options.deadline = 2.8;
  const TunedPass pass = run();
  EXPECT_EQ(scheduleText(pass.schedule), "a=2");
  EXPECT_TRUE(pass.ranOutOfTime);
  EXPECT_LE(now, options.deadline);
}

TEST_F(Searches, WithNoTimeStillJudgeTheEarlierWinner) {
  cost = [](const auto &s) { return s.empty() ? 2.0 : 1.0; };
  options.deadline = 0;
  options.holder = {{"b", 2}};
  EXPECT_EQ(run().schedule, options.holder);
  EXPECT_EQ(entered.size(), 1U);
}

TEST_F(Searches, EndWithTheDevicesError) {
  cost = [](const auto &s) -> Result<double> {
    if (s.contains("b"))
      return Status(StatusCode::DeviceError, "lost");
    return 1.0;
  };
  EXPECT_THAT(search(*this, options), FailsWith(StatusCode::DeviceError, "lost"));
}

TEST_F(Searches, AdoptASlowScheduleButNotAWrongOne) {
  cost = [](const auto &s) { return s.empty() ? 1.0 : 2.0; };
  EXPECT_EQ(scheduleText(must(adopt(*this, {{"a", 1}}, options)).schedule), "a=1");
  exclude = [](const auto &) { return Exclusion{Outcome::OtherResults, "y differs"}; };
  EXPECT_THAT(adopt(*this, {{"a", 2}}, options), isRefused("cannot adopt a=2: y differs"));
}

TEST(Choices, LeaveACardsSplitSumsAlone) {
  EXPECT_THAT(choicesFor(Target::SM90A, {.rows = true}), testing::Not(testing::IsEmpty()));
  EXPECT_THAT(choicesFor(Target::SM90A, {.rows = true, .splitSums = true}), testing::IsEmpty());
}

TEST(Outputs, AgreeOnlyWithinRounding) {
  auto agrees = [](const Floats &got, const Floats &expected) {
    auto bytes = [](const Floats &values) {
      return std::string_view(reinterpret_cast<const char *>(values.data()), values.size() * 4);
    };
    return agree(DType::F32, bytes(got), bytes(expected), roundingBound(DType::F32));
  };
  EXPECT_TRUE(agrees({1.00001F, 1e-6F, -NAN, INFINITY}, {1, 0, NAN, INFINITY}));
  EXPECT_FALSE(agrees({1.001F, 0}, {1, 0}));
  EXPECT_FALSE(agrees({1, NAN}, {1, 0}));
  EXPECT_FALSE(agrees({1, 0}, {1, NAN}));
  EXPECT_FALSE(agrees({1, 1e30F}, {1, INFINITY}));
}

} // namespace
} // namespace nf::test
