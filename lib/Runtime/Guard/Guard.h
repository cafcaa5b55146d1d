// A program that must give the host's results once, and whose work the host takes over if it fails.
#pragma once

#include "../DeviceBackend.h"

#include "normfuse/Runtime/Standby.h"

namespace nf {

class Guard final : public LoadedCode {
public:
  Guard(std::shared_ptr<const LoadedCode> code, std::shared_ptr<const Standby> standby)
      : code_(std::move(code)), standby_(std::move(standby)) {}

  Status run(const Plan &plan, std::span<const int64_t> values, Stream stream) const override {
    return code_->run(plan, values, stream);
  }
  Status warmUp(const Plan &plan) const override { return code_->warmUp(plan); }
  const Guard *guard() const override { return this; }

  /// What a plan must keep, beyond its program's needs, so that the host can redo its calls.
  struct Needs {
    ParameterSet arguments = 0; ///< Until the backward call.
    std::vector<size_t> slotsOnTape, slotsInWorkspace;
  };
  Needs needsOf(const Plan &plan, const Plan *forward) const;

  /// Runs a valid call. `loan` is given back before any warning.
  Status run(const Plan &plan, const Call &call, const Resources &resources,
             std::span<const int64_t> values, Loan &loan) const;

private:
  Status runChecked(const Plan &plan, const Call &call, const Resources &resources,
                    std::span<const int64_t> values, Loan &loan) const;

  std::shared_ptr<const LoadedCode> code_;
  std::shared_ptr<const Standby> standby_;
  /// Until it is set, each thread checks its own calls, so that none waits for another.
  mutable std::atomic<bool> isTrusted_ = false;
};

} // namespace nf
