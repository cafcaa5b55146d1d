// A warp's `wgmma` groups, and the registers that unfinished ones still use.
#pragma once

#include "Clock.h"
#include "Kernel.h"

#include <span>

namespace nf::sim {

constexpr unsigned kWarpsPerGroup = 4;

/// The result of a product is computed when it is issued. That cannot be seen: until the wait, any
/// use of its registers is a fault.
class AsyncProducts {
public:
  void reset(const Kernel &kernel);

  /// When the warpgroup's reads of shared memory by a product issued now are over.
  Completion completion(Warp &warp) const;

  void fence() { ++fences_; }
  /// False after a fault.
  bool issue(Warp &warp, std::span<const Reg> sums, std::span<const Reg> left);
  void commit(Warp &warp);
  /// A group is the work of all four warps, so this sleeps until all have committed it.
  Step wait(Warp &warp, uint32_t groupsLeft);

  /// Runs before each other statement. Its operands are the registers that the statement writes, as
  /// many as its variant says, and then those that it reads.
  static Step watch(Warp &warp, const Instruction &instruction, LaneMask lanes);
  /// The same for a `mov`, which the assembler removes: it hands on the state of its source.
  static Step watchMove(Warp &warp, const Instruction &instruction, LaneMask lanes);

private:
  struct Register {
    /// Of the latest product that used it, or zero.
    uint32_t group = 0;
    /// How many sums that product had, or zero if this was a factor.
    uint32_t sums = 0;
    /// How many fences came before the latest other use.
    uint32_t fences = 0;
    uint32_t line = 0;
  };

  Register &stateOf(Reg reg);
  bool isBusy(const Register &state) const { return state.group > finished_; }
  static Step reportBusy(Warp &warp, const Register &state);

  std::vector<Register> registers_;
  uint32_t fences_ = 0, committed_ = 0, finished_ = 0;
  /// Kept by the group's first warp.
  uint32_t signal_ = 0;
  bool isWaiting_ = false;
};

} // namespace nf::sim
