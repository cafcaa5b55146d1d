// The search for one program's schedule. It knows no compiler, device or clock.
#pragma once

#include "normfuse/Compiler/Tuning.h"
#include "normfuse/Support/Status.h"

namespace nf::tuning {

struct Choice {
  std::string name;
  std::vector<int64_t> values;
};

/// Where schedules run. The default one, which has no overrides, is always entered.
class Contest {
public:
  struct Exclusion {
    TuningStep::Outcome outcome;
    std::string reason;
  };

  virtual ~Contest() = default;
  /// Compiles and checks a schedule. An error is the device's, and ends the search.
  virtual Result<std::optional<Exclusion>> enter(const SymbolValues &schedule) = 0;
  /// One measurement of the seconds that a call takes.
  virtual Result<double> time(const SymbolValues &schedule) = 0;
  /// It will not be timed again.
  virtual void withdraw(const SymbolValues &schedule) = 0;
};

struct SearchOptions {
  std::vector<Choice> choices;
  /// An earlier search's winner. It is tried first, and whatever the time.
  SymbolValues holder;
  std::function<double()> clock;
  double deadline = 0;
  /// An error ends the search.
  std::function<Status(TuningStep)> report;
};

/// Fills in all of the result but its program and its sizes.
Result<TunedPass> search(Contest &contest, const SearchOptions &options);
/// The same with `schedule` as the only candidate, which need not be faster. Unless it gives the
/// default's code, to be left out is an error.
Result<TunedPass> adopt(Contest &contest, const SymbolValues &schedule,
                        const SearchOptions &options);

} // namespace nf::tuning
