#include "ChainLaunch.h"

#include "../Product/ProductLaunch.h"
#include "ChainKernel.h"

using namespace mlir;

namespace nf::ptx {
namespace {

class ChainLauncher {
public:
  ChainLauncher(Operation *gpuModule, kernel::LaunchOp op, const kernel::Chain &chain,
                const ChainSchedule &schedule)
      : gpuModule_(gpuModule), op_(op), chain_(chain), schedule_(schedule) {
    if (schedule.splits)
      buffers_.emplace(op, chain, schedule);
  }

  Launch multiply(StringRef suffix = "") {
    Launch launch{.threads = schedule_.threads(), .schedule = schedule_.str()};
    KernelBuilder b(gpuModule_, op_, schedule_.threads(), suffix);
    int bytes = 0;
    for (const Role &role : schedule_.roles)
      bytes = std::max(bytes, schedule_.layoutOf(role).bytes);
    Value memory = b.allocateShared(bytes);

    for (const Role &role : schedule_.roles) {
      Int block = b.block() - b.size(launch.tasks).narrow();
      Size blocks = schedule_.blocksOf(role);
      Value isOwn = schedule_.roles.size() == 1
                        ? Value()
                        : b.both(block.like(-1) < block, block < b.size(blocks));
      b.when(isOwn, [&] {
        emitRole(b, chain_, schedule_, role, block, memory, buffers_ ? &*buffers_ : nullptr);
      });
      launch.tasks += blocks;
    }
    if (schedule_.unit == Unit::WGMMA)
      op_.walk([&](kernel::StoreOp store) { launch.writes.push_back(rangeOf(b, store)); });
    // Either way, a thread may have all the registers that it can name.
    b.finish(launch, schedule_.unit == Unit::WGMMA ? 1 : 2);
    return launch;
  }

  Launch combineShares() {
    Launch launch{.threads = kMapThreads, .schedule = "sum of a chain's shares"};
    KernelBuilder b(gpuModule_, op_, kMapThreads, "_shares");
    const Role &role = schedule_.roles.front();
    launch.tasks =
        Results(b, chain_, schedule_, role, role.outputs.front(), &*buffers_).combineShares();
    b.finish(launch);
    // The shares are written once and read once.
    for (Value buffer : buffers_->all)
      launch.bytesMoved +=
          2 * kernel::bytesOf(buffer, buffer.getDefiningOp<kernel::AllocOp>().getCount());
    return launch;
  }

private:
  Operation *gpuModule_;
  kernel::LaunchOp op_;
  const kernel::Chain &chain_;
  const ChainSchedule &schedule_;
  std::optional<SplitBuffers> buffers_;
};

} // namespace

ScheduledLaunch scheduleChain(Operation *gpuModule, kernel::LaunchOp op, ScheduleContext &context,
                              const Overrides &overrides) {
  kernel::Chain chain(kernel::chainOf(op));
  for (const Size &lines : {chain.groupCount() * chain.m, chain.n})
    if (Size room = kMostChainLines - lines; !room.isNonNegative())
      context.program.checks.push_back(
          {.condition = {Condition::Kind::NonNegative, room},
           .location = locationOf(op),
           .message = "attention on a GPU takes at most 2^30 queries or keys for each head of "
                      "keys, not {}",
           .values = {lines}});

  ChainChoice choice = chooseChainSchedule(chain, context.facts, context.options, overrides);
  ChainLauncher launcher(gpuModule, op, chain, choice.schedule);
  ScheduledLaunch scheduled{launcher.multiply()};
  if (choice.fallback)
    scheduled.launch.fallback.push_back(
        ChainLauncher(gpuModule, op, chain, *choice.fallback).multiply("_fallback"));
  if (choice.schedule.splits)
    scheduled.after.push_back(launcher.combineShares());
  return scheduled;
}

} // namespace nf::ptx
