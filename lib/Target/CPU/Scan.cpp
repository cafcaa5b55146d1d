#include "Scan.h"

#include "Bits.h"
#include "Division.h"
#include "Halves.h"
#include "Scope.h"

#include "normfuse/Dialect/Kernel/IR/Scan.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace nf::cpu {
namespace {

/// Each waits for its own row before, so several keep the processor busy.
constexpr int64_t kRegistersInPack = 4;
/// The processor does not see by itself that a pack goes down the rows.
constexpr int64_t kRowsAhead = 12;

struct ScanSchedule {
  int lanes;
  /// The column axes, with the last in packs.
  Shape extents;
  Size threads;
  bool prefetches;
};

ScanSchedule chooseScanSchedule(const Nest &nest, const kernel::Scan &scan,
                                const Processor &processor, const Overrides &overrides) {
  bool isDouble = llvm::any_of(*nest.nest().getBody(), [&](Operation &op) {
    return op.getNumResults() == 1 && op.getResult(0).getType().isF64() &&
           nest.variesAlongRun(op.getResult(0));
  });
  int64_t perRegister = (processor.has("avx512f") ? 64 : 32) / (isDouble ? 8 : 4);
  int64_t lanes = perRegister * (scan.carries.empty() ? 1 : kRegistersInPack);
  Size run = nest.columnAxes().back();
  while (lanes > perRegister && run.constant().value_or(lanes) <= lanes / 2)
    lanes /= 2;
  lanes = overrides.lanes.value_or(lanes);

  Shape extents(nest.columnAxes());
  extents.back() = ceilDiv(run, lanes);
  Size threads = min(threadsFor(nest.rowCount() * nest.width() * costOf(nest), overrides),
                     max(product(extents), 1));
  return {static_cast<int>(lanes), extents, scan.overwritesShared ? 1 : threads,
          overrides.prefetch != 0 && nest.rowCount().constant().value_or(INT64_MAX) > kRowsAhead};
}

class ScanKernel {
public:
  ScanKernel(KernelBuilder &b, const Nest &nest, const kernel::Scan &scan,
             const ScanSchedule &schedule)
      : b_(b), nest_(nest), scan_(scan), schedule_(schedule) {}

  void emit() {
    Scope uniform(b_, nest_);
    Int packs = b_.size(product(schedule_.extents)), tasks = b_.size(schedule_.threads);
    Range own{b_.task() * packs / tasks, (b_.task() + 1) * packs / tasks};
    const Size &run = nest_.columnAxes().back();
    b_.forEach(own, b_.size(1), [&](Int number) {
      Pack pack{
          Place(nest_.rowAxes().size(), b_.size(0)), {}, schedule_.lanes, b_.size(schedule_.lanes)};
      llvm::append_range(pack.place, unflatten(b_, number, schedule_.extents));
      pack.column = pack.place.back() = pack.place.back() * pack.lanes;
      Value isFirst = number.isZero();
      Pack last = pack;
      last.count = b_.size(mod(run, pack.lanes));
      auto emitFull = [&] { emitPack(uniform, pack, isFirst); };
      auto emitLast = [&] { emitPack(uniform, last, isFirst); };
      if (last.count.constant() == 0)
        emitFull();
      else if (run.constant().value_or(INT64_MAX) < pack.lanes)
        emitLast();
      else
        b_.when(b_.size(run) - pack.column < pack.lanes, emitLast, emitFull);
    });
  }

private:
  void emitPack(Scope scope, const Pack &pack, Value isFirst) {
    scope.computeAll(scan_.beforeRows.ops, pack);
    if (!nest_.rowAxes().empty())
      emitRows(scope, pack, isFirst);
    scope.computeAll(scan_.afterRows.ops, pack);
    store(scan_.afterRows.stores, scope, pack, isFirst);
  }

  void emitRows(Scope &scope, const Pack &pack, Value isFirst) {
    auto asCarried = [&](kernel::CarryOp carry, Value value) {
      return carry.getShared() ? value : b_.spread(value, pack.lanes);
    };
    Values carried;
    for (kernel::CarryOp carry : scan_.carries)
      carried.push_back(asCarried(carry, scope[carry.getInitial()]));
    Range rows{b_.size(0), b_.size(nest_.rowCount())};
    carried = b_.loop(rows, b_.size(1), carried, [&](Int row, Values values) {
      Scope own = scope;
      Pack here = pack;
      here.place.front() = row;
      if (schedule_.prefetches)
        prefetch(here);
      for (auto [carry, value] : llvm::zip_equal(scan_.carries, values))
        own.define(carry->getResult(0), value);
      own.computeAll(scan_.inEachRow.ops, here);
      store(scan_.inEachRow.stores, own, here, isFirst);
      for (auto [carry, passed, value] : llvm::zip_equal(scan_.carries, scan_.passed, values))
        value = asCarried(carry, own[passed]);
      return values;
    });
    for (kernel::LastOp last : scan_.lasts)
      scope.define(last, carried[scan_.indexOf(last.getCarry())]);
  }

  /// Into the second cache: rows that lie a power of two apart would crowd a few sets of the first.
  void prefetch(Pack pack) {
    pack.place.front() = pack.place.front() + kRowsAhead;
    auto announce = [&](auto access) {
      if (isBitAccess(access) || access.getStrides().front() == 0 ||
          access.getStrides().back() != 1)
        return;
      Type element = carrierOf(kernel::elementTypeOf(access.getBuffer()));
      Value first = pointerTo(b_, access, access.getBuffer(), pack.place);
      for (int64_t lane = 0; lane < pack.lanes; lane += kCacheLineBytes / bytesOf(element))
        b_.prefetch(b_.advance(first, element, b_.size(lane)), KernelBuilder::Cache::Second);
    };
    for (Operation *op : scan_.inEachRow.ops)
      if (auto load = dyn_cast<kernel::LoadOp>(op); load && !load.getMask())
        announce(load);
    llvm::for_each(scan_.inEachRow.stores, announce);
  }

  void store(ArrayRef<kernel::StoreOp> stores, const Scope &scope, const Pack &pack,
             Value isFirst) {
    for (kernel::StoreOp op : stores) {
      Value value = scope[op.getValue()], first = pointerTo(b_, op, op.getBuffer(), pack.place);
      if (kernel::movesAlongColumns(op))
        Access(b_, first, op.getValue().getType(), op.getStrides().back(), pack)
            .store(b_.spread(value, pack.lanes));
      else
        b_.when(isFirst, [&] { b_.store(value, first); });
    }
  }

  KernelBuilder &b_;
  const Nest &nest_;
  const kernel::Scan &scan_;
  const ScanSchedule &schedule_;
};

} // namespace

ScheduledLaunch scheduleScan(kernel::NestOp op, const Processor &processor,
                             const Overrides &overrides) {
  Nest nest(op);
  kernel::Scan scan(nest);
  ScanSchedule schedule = chooseScanSchedule(nest, scan, processor, overrides);
  KernelBuilder b(cast<kernel::LaunchOp>(op->getParentOp()), processor);
  ScanKernel(b, nest, scan, schedule).emit();
  return {{.arguments = b.finish(),
           .tasks = schedule.threads,
           .threads = schedule.threads,
           .schedule =
               llvm::formatv("scan of {0} lanes, {1} carried{2}", schedule.lanes,
                             scan.carries.size(), scan.overwritesShared ? ", on one thread" : "")}};
}

} // namespace nf::cpu
