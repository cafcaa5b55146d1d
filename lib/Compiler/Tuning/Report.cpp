// Tuning, in words.
#include "normfuse/Compiler/Tuning.h"

#include <cstdio>

namespace nf {

std::string_view tunedProgramName(TunedProgram program) {
  constexpr std::string_view kNames[] = {"inference", "forward", "backward"};
  return kNames[static_cast<int>(program)];
}

std::string TuningStep::str() const {
  const std::string start =
      std::string(tunedProgramName(program)) + " " + scheduleText(schedule) + ": ";
  char time[64], ratio[64];
  std::snprintf(time, sizeof time, "%.2f us", seconds * 1e6);
  std::snprintf(ratio, sizeof ratio, ", %.2fx", speedup);
  switch (outcome) {
  case Outcome::Default:
    return start + time;
  case Outcome::NoFaster:
    return start + time + ratio;
  case Outcome::Faster:
    return start + time + ratio + ", the best so far";
  case Outcome::WonRematch:
    return start + time + ratio + ", wins the rematch";
  case Outcome::LostRematch:
    return start + time + ratio + ", within the noise in the rematch";
  case Outcome::Refused:
  case Outcome::SameCode:
  case Outcome::OtherResults:
    break;
  }
  return start + "skipped, " + reason.substr(0, reason.find('\n'));
}

} // namespace nf
