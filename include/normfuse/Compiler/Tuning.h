// What Module::tune takes and gives. See docs/tuning.md.
#pragma once

#include "normfuse/Support/Size.h"

#include <functional>

namespace nf {

/// The programs of a call, each of which is tuned on its own.
enum class TunedProgram : uint8_t {
  Inference, ///< Forward, with no tape.
  Forward,   ///< Forward, with a tape.
  Backward,
};

/// What became of one schedule.
struct TuningStep {
  enum class Outcome : uint8_t {
    Default,
    Refused,      ///< It does not compile, or does not launch.
    SameCode,     ///< As a schedule that was tried before.
    OtherResults, ///< Than the default's.
    NoFaster,     ///< Than the best so far.
    Faster,
    WonRematch,
    LostRematch,
  };
  TunedProgram program = TunedProgram::Inference;
  SymbolValues schedule;
  Outcome outcome = Outcome::Default;
  double seconds = 0; ///< For one call, if it was timed.
  double speedup = 1; ///< Over the best so far, or in the rematch over the default.
  std::string reason; ///< Why it was left out.

  /// One line, with no newline.
  std::string str() const;
};

struct TuningOptions {
  /// For all the programs together.
  double seconds = 30;
  bool backward = true;
  /// With `backward`, the parameters that get gradients; empty for all float tensors.
  std::vector<std::string> gradients;
  /// If not empty, there is no search: these overrides are checked and kept, whatever their speed.
  SymbolValues adopted;
  /// Hears of each step, with the seconds spent so far. Returning false stops the tuning with an
  /// error; the programs that were finished stay tuned.
  std::function<bool(const TuningStep &, double spent)> progress;
  /// The seconds that the budget is counted in; by default, the steady clock's.
  std::function<double()> clock;
};

struct TunedPass {
  TunedProgram program = TunedProgram::Inference;
  SymbolValues schedule; ///< Empty if the default stays.
  /// For one call. They are equal if the default stays.
  double defaultSeconds = 0, seconds = 0;
  int timed = 0, skipped = 0; ///< Candidates.
  bool ranOutOfTime = false;
  std::string sizes; ///< The calls that it serves, such as `D=4096, N=4097..8192`.
};

/// `inference`, `forward` or `backward`.
std::string_view tunedProgramName(TunedProgram program);
/// As `--schedule` takes it, or `default`.
std::string scheduleText(const SymbolValues &schedule);

} // namespace nf
