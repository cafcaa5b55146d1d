// One kernel of a layer: quick to call again, and compared with the host's until it is trusted.
#pragma once

#include "normfuse/Runtime/Function.h"

namespace nf::layers {

/// Calls have tensors of at most two axes, and give every argument and result.
class LayerKernel {
public:
  /// A first sample normalises to zero whatever the kernel does, so one run would prove little.
  static constexpr int kCheckedRuns = 3;

  explicit LayerKernel(std::shared_ptr<Function> function) : function_(std::move(function)) {}

  /// Finds the plan for `call`, with no lookup if the call is like the last one.
  Status prepare(const Call &call, const Device &device);
  /// A program of several launches never is, as a refusal could leave it half done.
  bool isTrusted() const { return *soundRuns_ >= kCheckedRuns && plan_->steps().size() <= 1; }

  // These take the call that was prepared.

  Status run(const Call &call, Stream stream) const { return plan_->run(call, stream); }
  /// Runs on `host` too, and gives the first difference. After one, or after a failure, the States
  /// are as they were.
  Result<std::optional<std::string>> runAndCompare(const Call &call, const Device &host,
                                                   Stream stream);

  /// Prepares and runs on `host` a call whose tensors are on `card`, but for those that `isOnHost`.
  Status runThroughHost(const Call &call, const Device &host, const Device &card, Stream stream,
                        const std::function<bool(const TensorView &)> &isOnHost);

private:
  /// All of an argument that a plan depends on.
  using Form = std::array<int64_t, 5>;

  std::shared_ptr<Function> function_;
  std::shared_ptr<const Plan> plan_;
  std::vector<Form> forms_;
  /// By program. The function keeps its programs, so an address never names another.
  std::map<const Variant *, int> soundRunsOf_;
  int *soundRuns_ = nullptr;
};

} // namespace nf::layers
