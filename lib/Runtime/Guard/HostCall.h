// A device's call, copied to the host as it was before it ran.
#pragma once

#include "normfuse/Runtime/Standby.h"

namespace nf::guard {

/// Moves each float input by a random fraction of itself, from `size` to twice that.
struct Nudge {
  double size = 0; ///< The opposite sign gives the opposite moves.
  unsigned seed = 1;
  /// Takes subnormal numbers for zero, as a card's approximate functions do.
  bool flushes = false;
};

class HostCall {
public:
  /// What the call writes: its results or gradients, its updated States, and its pinned values.
  struct Target {
    std::string name;
    TensorView onDevice;
    TensorView before; ///< On the host; with no address unless the call updates it.
  };
  /// In host memory, one for each target.
  using Outcome = std::vector<Tensor>;

  /// Reads the plan's backups in place of their slots. It refers to `standby` and `plan`.
  static Result<HostCall> fetch(const Standby &standby, const Plan &plan, const Call &call,
                                const Resources &resources);

  /// Changes nothing, here or on the device.
  Result<Outcome> run(Nudge nudge = {}) const;
  /// The f64 reference's values for all targets but the pinned ones; none if it is out of reach.
  Standby::Values runReference() const;

  Result<Outcome> fetchOutcome() const;
  Status deliver(const Outcome &outcome) const;
  /// Puts back what the call updates.
  Status restore() const;

  const std::vector<Target> &targets() const { return targets_; }
  const Plan &plan() const { return *plan_; }
  /// The plan itself, unless this is a backward call.
  const Plan &forward() const { return *forward_; }

private:
  Result<Tensor> download(const TensorView &view) const;
  Status upload(const TensorView &onDevice, const TensorView &host) const;
  Result<TensorView> hold(const TensorView &view, bool isNeeded);
  Status fetchArguments(const Call &call, const Resources &resources);
  Status fetchOutputs(const Call &call, const Resources &resources);

  const Standby *standby_ = nullptr;
  const Plan *plan_ = nullptr, *forward_ = nullptr;
  Stream stream_ = nullptr;
  ParameterSet gradients_ = 0, accumulated_ = 0;
  std::vector<Argument> arguments_, cotangents_;
  std::vector<Tensor> memory_;
  std::vector<Target> targets_;
};

} // namespace nf::guard
