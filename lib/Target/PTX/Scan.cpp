#include "Scan.h"

#include "Scope.h"

#include "normfuse/Dialect/Kernel/IR/Scan.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace nf::ptx {
namespace {

/// Small blocks spread few columns over many multiprocessors.
constexpr int kBlockThreads = 64;
/// Where one block takes all columns. Each thread can still have 128 registers.
constexpr int kLoneBlockThreads = 512;
constexpr int64_t kMostRowsInTurn = 8, kMostWordsAhead = 24, kMostOpsInTurn = 768;

struct ScanSchedule {
  /// The loads of a turn's rows are under way during the turn before.
  SmallVector<Operation *> loadedAhead;
  int64_t rowsInTurn;
  int maxThreads;
  Size threads, blocks;
};

ScanSchedule chooseScanSchedule(const kernel::NestAnalysis &analysis, const kernel::Scan &scan,
                                const Overrides &overrides) {
  auto loads = llvm::filter_to_vector(
      scan.inEachRow.ops, [](Operation *op) { return isa<kernel::LoadOp>(op) && !maskOf(op); });
  int64_t words = 0;
  for (Operation *load : loads)
    words += bytesOf(load->getResult(0).getType()) > 4 ? 2 : 1;
  int64_t rows = std::min({kMostRowsInTurn, kMostWordsAhead / std::max<int64_t>(words, 1),
                           kMostOpsInTurn / std::max<int64_t>(std::ssize(scan.inEachRow.ops), 1),
                           analysis.rowCount().constant().value_or(kMostRowsInTurn)});
  rows = overrides.steps.value_or(static_cast<int>(std::max<int64_t>(rows, 1)));
  if (!scan.overwritesShared) {
    int threads = overrides.blockThreads.value_or(kBlockThreads);
    return {loads, rows, threads, threads, ceilDiv(analysis.width(), threads)};
  }
  int most = overrides.blockThreads.value_or(kLoneBlockThreads);
  return {loads, rows, most, min(kWarpThreads * ceilDiv(analysis.width(), kWarpThreads), most), 1};
}

class ScanKernel {
public:
  ScanKernel(KernelBuilder &b, const kernel::NestAnalysis &analysis, const kernel::Scan &scan,
             const ScanSchedule &schedule)
      : b_(b), analysis_(analysis), nest_(analysis.nest()), scan_(scan), schedule_(schedule) {
    packing_.axis = nest_.getRows().size() + nest_.getColumns().size() - 1;
  }

  void emit() {
    Scope uniform(b_, analysis_, packing_);
    Int width = b_.size(analysis_.width()), threads = b_.size(schedule_.threads);
    if (!scan_.overwritesShared) {
      Int column = b_.block().wide() * threads + b_.thread();
      return b_.when(column < width, [&] { emitColumn(uniform, column); });
    }
    b_.barrier();
    b_.loop(b_.thread().wide(), width, threads, {}, [&](Int column, const Values &) {
      emitColumn(uniform, column);
      return Values();
    });
  }

private:
  void emitColumn(Scope scope, Int column) {
    Pack place;
    place.column = column;
    place.index.assign(nest_.getRows().size(), b_.size(0));
    llvm::append_range(place.index, unflatten(column, nest_.getColumns()));
    scope.computePack(scan_.beforeRows.ops, place);
    if (!nest_.getRows().empty())
      emitRows(scope, place);
    scope.computePack(scan_.afterRows.ops, place);
    store(scan_.afterRows.stores, scope, place);
  }

  /// Rows past the end are computed and dropped, so that no branch keeps the rows of a turn apart.
  void emitRows(Scope &scope, const Pack &place) {
    size_t count = scan_.carries.size();
    Values state;
    for (kernel::CarryOp carry : scan_.carries)
      state.push_back(scope[carry.getInitial()]);
    state.append(load(place, b_.size(0)));
    auto emitTurn = [&](Int first, const Values &before) {
      Values ahead = load(place, first + schedule_.rowsInTurn);
      Values carried(ArrayRef(before).take_front(count));
      const Value *loaded = before.begin() + count;
      for (int64_t shift = 0; shift < schedule_.rowsInTurn; ++shift) {
        Scope own = scope;
        Pack row = rowAt(place, first, shift);
        if (shift == 0)
          row.mask = nullptr;
        for (Operation *op : schedule_.loadedAhead)
          own.define(op->getResult(0), *loaded++);
        for (auto [carry, value] : llvm::zip_equal(scan_.carries, carried))
          own.define(carry->getResult(0), value);
        own.computePack(scan_.inEachRow.ops, row);
        store(scan_.inEachRow.stores, own, row);
        for (auto [passed, value] : llvm::zip_equal(scan_.passed, carried))
          value = b_.select(row.mask, own[passed], value);
      }
      carried.append(ahead);
      return carried;
    };
    state = b_.loop(b_.size(0), b_.size(analysis_.rowCount()), b_.size(schedule_.rowsInTurn), state,
                    emitTurn);
    for (kernel::LastOp last : scan_.lasts)
      scope.define(last, state[scan_.indexOf(last.getCarry())]);
  }

  Pack rowAt(Pack place, Int first, int64_t shift) {
    place.index.front() = first;
    place.rowShift = shift;
    place.mask = first + shift < b_.size(analysis_.rowCount());
    return place;
  }

  Values load(const Pack &place, Int first) {
    Values loaded;
    for (int64_t shift = 0; shift < schedule_.rowsInTurn; ++shift)
      for (Operation *op : schedule_.loadedAhead)
        loaded.push_back(Access(b_, op, packing_).loadOne(rowAt(place, first, shift)));
    return loaded;
  }

  void store(ArrayRef<kernel::StoreOp> stores, const Scope &scope, const Pack &place) {
    for (kernel::StoreOp op : stores)
      Access(b_, op, packing_)
          .storeOne(kernel::movesAlongColumns(op) ? place : place.where(b_, place.column.isZero()),
                    scope[op.getValue()]);
  }

  KernelBuilder &b_;
  const kernel::NestAnalysis &analysis_;
  kernel::NestOp nest_;
  const kernel::Scan &scan_;
  const ScanSchedule &schedule_;
  Packing packing_;
};

} // namespace

ScheduledLaunch scheduleScan(Operation *gpuModule, kernel::NestOp nest,
                             const Overrides &overrides) {
  kernel::NestAnalysis analysis(nest);
  kernel::Scan scan(analysis);
  ScanSchedule schedule = chooseScanSchedule(analysis, scan, overrides);
  Launch launch{.tasks = schedule.blocks,
                .threads = schedule.threads,
                .schedule = llvm::formatv("scan, {0} rows a turn, {1} carried{2}",
                                          schedule.rowsInTurn, scan.carries.size(),
                                          scan.overwritesShared ? ", in one block" : "")};
  KernelBuilder b(gpuModule, cast<kernel::LaunchOp>(nest->getParentOp()), schedule.maxThreads);
  ScanKernel(b, analysis, scan, schedule).emit();
  b.finish(launch);
  return {std::move(launch)};
}

} // namespace nf::ptx
