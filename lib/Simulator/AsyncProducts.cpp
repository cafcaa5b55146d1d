#include "AsyncProducts.h"

#include "Launch.h"
#include "Message.h"

namespace nf::sim {
namespace {

constexpr uint32_t kRegisterBytes = kWarpSize * sizeof(uint32_t);

Warp &memberOfGroup(Warp &warp, unsigned member) {
  return warp.block().warps()[warp.indexInBlock() / kWarpsPerGroup * kWarpsPerGroup + member];
}

} // namespace

void AsyncProducts::reset(const Kernel &kernel) {
  *this = {};
  if (kernel.hasAsyncProducts)
    registers_.resize(kernel.registerBytes / kRegisterBytes);
}

AsyncProducts::Register &AsyncProducts::stateOf(Reg reg) {
  return registers_[static_cast<uint32_t>(reg) / kRegisterBytes];
}

Completion AsyncProducts::completion(Warp &warp) const {
  uint32_t &signal = memberOfGroup(warp, 0).products().signal_;
  if (signal == 0)
    signal = warp.cluster().newSignal();
  return {signal, committed_ + 1};
}

Step AsyncProducts::reportBusy(Warp &warp, const Register &state) {
  return warp.fault(FaultKind::RegisterRace, 0,
                    concat("it uses ", state.sums != 0 ? "an accumulator" : "a factor",
                           " of the wgmma at PTX line ", state.line, " before a wait for it"));
}

bool AsyncProducts::issue(Warp &warp, std::span<const Reg> sums, std::span<const Reg> left) {
  auto claim = [&](Reg reg, uint32_t sumCount) {
    Register &state = stateOf(reg);
    if (isBusy(state) && state.sums != sumCount)
      reportBusy(warp, state);
    else if (state.fences == fences_)
      warp.fault(FaultKind::MissingFence, 0,
                 fences_ == 0 ? "no wgmma.fence comes before it"
                              : concat("no wgmma.fence follows the use of its registers at PTX "
                                       "line ",
                                       state.line));
    else
      state = {committed_ + 1, sumCount, state.fences, warp.line()};
    return !warp.launch().hasFailed();
  };
  return std::ranges::all_of(sums, [&](Reg reg) { return claim(reg, sums.size()); }) &&
         std::ranges::all_of(left, [&](Reg reg) { return claim(reg, 0); });
}

void AsyncProducts::commit(Warp &warp) {
  uint32_t committedByAll = ++committed_;
  for (unsigned i = 0; i < kWarpsPerGroup; ++i)
    committedByAll = std::min(committedByAll, memberOfGroup(warp, i).products().committed_);
  for (unsigned i = 0; i < kWarpsPerGroup; ++i) {
    Warp &member = memberOfGroup(warp, i);
    if (member.products().isWaiting_ && member.products().finished_ <= committedByAll) {
      member.products().isWaiting_ = false;
      member.wake();
    }
  }
}

Step AsyncProducts::wait(Warp &warp, uint32_t groupsLeft) {
  if (committed_ - finished_ <= groupsLeft)
    return Step::Next;
  finished_ = committed_ - groupsLeft;
  warp.clock().observe({completion(warp).signal, finished_});
  for (unsigned i = 0; i < kWarpsPerGroup; ++i)
    isWaiting_ |= memberOfGroup(warp, i).products().committed_ < finished_;
  if (!isWaiting_)
    return Step::Next;
  warp.sleep();
  return Step::Pause;
}

Step AsyncProducts::watch(Warp &warp, const Instruction &instruction, LaneMask) {
  AsyncProducts &self = warp.products();
  for (size_t i = 0; i < instruction.operands.size(); ++i) {
    Register &state = self.stateOf(instruction.operands[i]);
    if (i >= instruction.modifiers.variant && state.sums == 0)
      continue;
    if (self.isBusy(state))
      return reportBusy(warp, state);
    // A result that has only been read needs a fence too, however often it is read.
    state = {0, i < instruction.modifiers.variant ? 0 : state.sums, self.fences_, warp.line()};
  }
  return Step::Next;
}

Step AsyncProducts::watchMove(Warp &warp, const Instruction &instruction, LaneMask) {
  AsyncProducts &self = warp.products();
  Register &to = self.stateOf(instruction.operands[0]);
  Register from = instruction.operands.size() > 1 ? self.stateOf(instruction.operands[1])
                                                  : Register{.line = warp.line()};
  if (self.isBusy(to) && !self.isBusy(from))
    return reportBusy(warp, to);
  if (from.sums == 0 && !self.isBusy(to))
    from.group = 0;
  to = from;
  return Step::Next;
}

} // namespace nf::sim
