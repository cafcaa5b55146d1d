// Changes one choice at a time, and keeps what is faster. Times drift, so only two schedules that
// took turns are ever compared.
#include "Search.h"

#include <algorithm>
#include <set>

namespace nf::tuning {
namespace {

using Outcome = TuningStep::Outcome;

/// A round is won by this factor, or not at all.
constexpr double kMargin = 1.02;

struct Rules {
  int rounds, wins;
};
/// Lenient, since a mistake here only leads the search astray.
constexpr Rules kDuel{7, 5};
/// If rounds are independent, a schedule that is no faster wins fewer than 2 of these in 100.
constexpr Rules kRematch{21, 16};

/// Some choices pay only in pairs, so the search also starts from the best few that lost narrowly.
constexpr size_t kDetours = 2;
constexpr double kNearMiss = 0.9;

double medianOf(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

struct Score {
  double seconds, speedup; ///< The challenger's medians.
  bool isWon;
};

/// Ends as soon as the challenger cannot win.
Result<Score> play(Contest &contest, const SymbolValues &challenger, const SymbolValues &holder,
                   Rules rules) {
  std::vector<double> times, speedups;
  int losses = 0;
  for (int round = 0; round < rules.rounds && losses <= rules.rounds - rules.wins; ++round) {
    const bool leads = round % 2 == 1; // Whoever goes second may find the machine warmer.
    NF_ASSIGN(first, contest.time(leads ? challenger : holder));
    NF_ASSIGN(second, contest.time(leads ? holder : challenger));
    times.push_back(leads ? first : second);
    speedups.push_back(leads ? second / first : first / second);
    losses += speedups.back() >= kMargin ? 0 : 1;
  }
  return Score{medianOf(times), medianOf(speedups), losses <= rules.rounds - rules.wins};
}

class Search {
public:
  Search(Contest &contest, const SearchOptions &options) : contest_(contest), options_(options) {}

  Result<TunedPass> run() {
    NF_TRY(timeDefault());
    NF_TRY(challenge(options_.holder));
    for (SymbolValues before; !result_.ranOutOfTime;) {
      before = best_;
      NF_TRY(sweep(best_));
      if (best_ == before)
        NF_TRY(takeDetours());
      if (best_ == before)
        break;
    }
    if (!best_.empty())
      NF_TRY(rematch());
    return result_;
  }

  Result<TunedPass> adopt(const SymbolValues &schedule) {
    NF_TRY(timeDefault());
    NF_ASSIGN(exclusion, contest_.enter(schedule));
    if (exclusion && exclusion->outcome != Outcome::SameCode)
      return invalidArgument("cannot adopt " + scheduleText(schedule) + ": " + exclusion->reason);
    if (exclusion) {
      NF_TRY(skip(schedule, *exclusion));
      return result_;
    }
    NF_ASSIGN(score, play(contest_, schedule, {}, {kDuel.rounds, 0}));
    ++result_.timed;
    declare(schedule, score);
    return result_;
  }

private:
  Status timeDefault() {
    constexpr int kSamples = 3;
    const double start = options_.clock();
    std::vector<double> times;
    while (times.size() < kSamples) {
      NF_ASSIGN(seconds, contest_.time({}));
      times.push_back(seconds);
    }
    reserve_ = (options_.clock() - start) / kSamples * 2 * (kDuel.rounds + kRematch.rounds);
    result_.seconds = result_.defaultSeconds = medianOf(times);
    return options_.report({.seconds = result_.seconds});
  }

  /// Tries each value of each choice on `base`, and none. A new best becomes the base.
  Status sweep(SymbolValues base) {
    for (const Choice &choice : options_.choices)
      for (size_t i = 0; i <= choice.values.size(); ++i) {
        SymbolValues candidate = base;
        candidate.erase(choice.name);
        if (i < choice.values.size())
          candidate[choice.name] = choice.values[i];
        if (tried_.contains(candidate))
          continue;
        if (options_.clock() + reserve_ >= options_.deadline) {
          result_.ranOutOfTime = true;
          return {};
        }
        NF_TRY(challenge(candidate));
        if (best_ == candidate)
          base = candidate;
      }
    return {};
  }

  Status takeDetours() {
    const SymbolValues before = best_;
    const auto starts = nearMisses_;
    size_t taken = 0;
    for (const auto &[speedup, start] : starts)
      if (taken++ < kDetours && best_ == before)
        NF_TRY(sweep(start));
    return {};
  }

  Status challenge(const SymbolValues &candidate) {
    if (!tried_.insert(candidate).second)
      return {};
    NF_ASSIGN(exclusion, contest_.enter(candidate));
    if (exclusion)
      return skip(candidate, *exclusion);
    NF_ASSIGN(score, play(contest_, candidate, best_, kDuel));
    ++result_.timed;
    if (const SymbolValues &loser = score.isWon ? best_ : candidate; !loser.empty())
      contest_.withdraw(loser);
    if (score.isWon) {
      best_ = candidate;
      nearMisses_.clear();
    } else if (score.speedup >= kNearMiss) {
      nearMisses_.emplace(score.speedup, candidate);
    }
    return report(candidate, score.isWon ? Outcome::Faster : Outcome::NoFaster, score);
  }

  /// The best of many was partly lucky, so none of its earlier times count.
  Status rematch() {
    NF_ASSIGN(score, play(contest_, best_, {}, kRematch));
    if (score.isWon)
      declare(best_, score);
    return report(best_, score.isWon ? Outcome::WonRematch : Outcome::LostRematch, score);
  }

  void declare(const SymbolValues &winner, const Score &score) {
    result_.schedule = winner;
    result_.seconds = score.seconds;
    result_.defaultSeconds = score.seconds * score.speedup;
  }

  Status skip(const SymbolValues &schedule, const Contest::Exclusion &exclusion) {
    ++result_.skipped;
    return options_.report(
        {.schedule = schedule, .outcome = exclusion.outcome, .reason = exclusion.reason});
  }

  Status report(const SymbolValues &schedule, Outcome outcome, const Score &score) const {
    return options_.report({.schedule = schedule,
                            .outcome = outcome,
                            .seconds = score.seconds,
                            .speedup = score.speedup});
  }

  Contest &contest_;
  const SearchOptions &options_;
  double reserve_ = 0; ///< The time for one more duel and the rematch.
  SymbolValues best_;
  std::set<SymbolValues> tried_ = {SymbolValues()};
  std::multimap<double, SymbolValues, std::greater<>> nearMisses_; ///< By speedup over `best_`.
  TunedPass result_;
};

} // namespace

Result<TunedPass> search(Contest &contest, const SearchOptions &options) {
  return Search(contest, options).run();
}

Result<TunedPass> adopt(Contest &contest, const SymbolValues &schedule,
                        const SearchOptions &options) {
  return Search(contest, options).adopt(schedule);
}

} // namespace nf::tuning
