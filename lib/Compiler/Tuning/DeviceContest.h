// Compiles, checks and times the schedules of one call on its device.
#pragma once

#include "../KernelKinds.h"
#include "Outputs.h"
#include "Search.h"

namespace nf::tuning {

class DeviceContest final : public Contest {
public:
  /// All of it must outlive the contest.
  struct Subject {
    const Source &source;
    const FunctionDeclaration &function;
    const Request &request; ///< What `plan` was compiled from.
    const Plan &plan;       ///< With the default schedule.
    const Call &call;       ///< With all its outputs.
    Memory tape;
    KernelKinds kinds;
  };

  static Result<std::unique_ptr<DeviceContest>> create(const Subject &subject);
  ~DeviceContest() override;

  Result<std::optional<Exclusion>> enter(const SymbolValues &schedule) override;
  Result<double> time(const SymbolValues &schedule) override;
  void withdraw(const SymbolValues &schedule) override;

  /// Leaves the call's memory as it was before any call, or with `isRun` as the default leaves it.
  Status finish(bool isRun);

private:
  class Entrant;

  explicit DeviceContest(const Subject &subject);
  Result<std::unique_ptr<Entrant>> load(Program program) const;
  Leeway leewayOf(const SymbolValues &schedule) const;

  Subject subject_;
  std::optional<Outputs> outputs_;
  std::map<SymbolValues, std::unique_ptr<Entrant>> entrants_;
  std::map<std::string, SymbolValues> seen_; ///< The first schedule with each fingerprint.
  size_t calls_ = 1, batches_ = 1; ///< The calls of a batch, and the batches of a measurement.
};

} // namespace nf::tuning
