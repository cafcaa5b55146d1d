// The second half of choosing a RowSchedule: where operands live, and how blocks share the rows.
#include "ChooseTeam.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace nf::ptx {
namespace {

constexpr int kMaxRegisters = 255, kMultiprocessorRegisters = 64 * 1024;
/// With more than this, too few threads fit a multiprocessor to keep memory busy.
constexpr int kComfortableRegisters = 128;
/// What a multiprocessor should have on its way from memory. More is slower where rows are also
/// written.
constexpr int64_t kBytesInFlight = int64_t{32} * 1024, kStripBytesInFlight = int64_t{48} * 1024;
constexpr int kMaxStages = 4;
constexpr int64_t kReservedSharedBytes = 1024; // The driver's own, in each block.

class RowChooser {
public:
  RowChooser(const kernel::NestAnalysis &analysis, SizeFacts &facts, Target target,
             const Overrides &overrides)
      : analysis_(analysis), nest_(analysis.nest()), facts_(facts), target_(target),
        overrides_(overrides), accumulates_(!analysis.accumulations().empty()),
        schedule_(chooseTeam(analysis, facts, target, overrides)),
        loads_(analysis, schedule_.packing) {}

  RowSchedule choose() && {
    chooseHomes();
    for (auto [load, count] : loads_.sweeps)
      if (count > 1)
        schedule_.homes.try_emplace(load, Home::Global);
    chooseGrid();
    return std::move(schedule_);
  }

private:
  int packRegisters(Type type) const {
    return ceilQuotient(schedule_.packing.lanes * bytesOf(type), 4);
  }
  int tileRegisters(Type type) const { return schedule_.steps * packRegisters(type); }
  int64_t tileBytes(Type type) const {
    return int64_t{schedule_.maxThreads} * schedule_.steps * schedule_.packing.lanes *
           bytesOf(type);
  }

  /// The registers that a sweep needs when it holds nothing: addresses, the row's own values, and
  /// one pack of each operand with what is computed from it.
  int workingRegisters() {
    int registers = !schedule_.persistent ? 28 : schedule_.teamsPerBlock() > 1 ? 44 : 36;
    bool isDouble = false;
    for (Operation &op : *nest_.getBody()) {
      if (op.getNumResults() == 0)
        continue;
      Value result = op.getResult(0);
      bool variesByColumn = kernel::variesByColumn(analysis_.levelOf(result));
      isDouble |= variesByColumn && result.getType().isF64();
      if (isa<kernel::TotalOp>(op))
        registers += 16;
      else if (isa<kernel::LoadOp, kernel::ReduceOp>(op))
        registers += schedule_.packing.isVector(result) ? packRegisters(result.getType()) : 2;
    }
    // Lanes that are read one by one each have a register and a predicate until they are packed.
    bool isScattered = llvm::any_of(llvm::make_first_range(loads_.sweeps), [&](Operation *load) {
      return schedule_.packing.lanesOf(load) == 1;
    });
    return registers + (isDouble ? 24 : 0) + (isScattered ? 24 : 0);
  }

  /// The registers of the values that one phase computes and a later one needs. They stay alive
  /// when the row is in registers, since an assembler does not compute a value twice.
  int registersAcrossPhases() const {
    DenseSet<Operation *> computed;
    llvm::SetVector<Value> kept;
    for (const kernel::Phase &phase : analysis_.phases()) {
      SmallVector<Operation *> ops = analysis_.sweptOps(phase), users = phase.effects;
      llvm::append_range(users, phase.reductions);
      llvm::append_range(users, phase.segmentReductions);
      llvm::copy_if(ops, std::back_inserter(users),
                    [&](Operation *op) { return !computed.contains(op); });
      for (Operation *user : users)
        for (Value operand : user->getOperands())
          if (computed.contains(operand.getDefiningOp()) && operand.getType().isFloat())
            kept.insert(operand);
      computed.insert_range(ops);
    }
    int registers = 0;
    for (Value value : kept)
      registers +=
          schedule_.packing.isVector(value) ? tileRegisters(value.getType()) : schedule_.steps;
    return registers;
  }

  bool takeRegisters(int count, int limit) {
    if (registers_ + count > std::min(limit, registerLimit()))
      return false;
    registers_ += count;
    return true;
  }
  int registerLimit() const { return registersWith(1); }
  /// A multiprocessor has four register files, and a warp's registers come from one in eights.
  int registersWith(int blocks) const {
    int warps = ceilQuotient(int64_t{blocks} * schedule_.maxThreads / kWarpThreads, 4);
    return std::min(kMaxRegisters, kMultiprocessorRegisters / 4 / kWarpThreads / warps / 8 * 8);
  }

  void chooseHomes() {
    registers_ = workingRegisters();
    placeAccumulators();
    if (schedule_.streams) {
      for (kernel::LoadOp load : loads_.row)
        holdInRegisters(load, kComfortableRegisters);
      return;
    }
    bool canCopy = llvm::all_of(
        loads_.row, [&](Operation *load) { return schedule_.packing.canCopyAsync(load); });
    bool copiesAhead = canCopy && schedule_.persistent;
    // While warps wait for each other, a row in shared memory leaves room for more rows.
    bool waits = canCopy && schedule_.spansWarps && analysis_.phases().size() > 1;
    if (overrides_.shared.value_or(copiesAhead || waits || !fitsRegisters()))
      holdInShared(copiesAhead);
    else
      holdRowInRegisters();
    if (overrides_.weights.value_or(schedule_.persistent))
      holdWeights();
    if (copiesAhead && stageBytes_ > 0)
      chooseStages();
  }

  /// An assembler widens a weight once, before the loop over rows.
  void holdWeights() {
    int limit = analysis_.hasReduce() && isLight() ? kMaxRegisters : kComfortableRegisters;
    for (kernel::LoadOp load : loads_.weights) {
      int widened = schedule_.persistent ? schedule_.steps * schedule_.packing.lanes : 0;
      if (takeRegisters(std::max(tileRegisters(load.getType()), widened), limit))
        schedule_.homes[load] = Home::Registers;
    }
  }

  void placeAccumulators() {
    int registers = 0;
    for (kernel::AccumulateOp op : analysis_.accumulations()) {
      auto numbers = static_cast<int>(kernel::numbersPerPartial(op.getKind()));
      int each = bytesOf(op.getValue().getType()) / 4 * numbers;
      registers += each * (op.getPerRow() ? 1 : schedule_.steps * schedule_.packing.columns());
    }
    if (schedule_.packing.isAcrossRows)
      registers_ += registers;
    else if (accumulates_ && (schedule_.streams || !takeRegisters(registers, kMaxRegisters)))
      schedule_.accumulators = Home::Global;
  }

  bool holdInRegisters(kernel::LoadOp load, int limit) {
    bool fits = takeRegisters(tileRegisters(load.getType()), limit);
    if (fits)
      schedule_.homes[load] = Home::Registers;
    return fits;
  }

  /// Whether the row can stay in registers and leave room for a second block.
  bool fitsRegisters() const {
    if (analysis_.phases().size() > 1 && schedule_.steps > 1 &&
        schedule_.steps * loads_.stepBytes > kUsualThreadBytes)
      return false;
    int loaded = 0;
    for (kernel::LoadOp load : loads_.row)
      loaded += tileRegisters(load.getType());
    return registers_ + std::max(loaded, registersAcrossPhases()) <=
           std::min(kComfortableRegisters, registersWith(2));
  }

  void holdRowInRegisters() {
    int reused = 0;
    for (kernel::LoadOp load : loads_.row)
      if (holdInRegisters(load, kMaxRegisters) && loads_.sweeps.lookup(load) > 1)
        reused += tileRegisters(load.getType());
    registers_ += std::max(0, registersAcrossPhases() - reused);
  }

  void holdInShared(bool copiesAhead) {
    int64_t available = sharedLimit() - scratchBytes();
    for (kernel::LoadOp load : loads_.row) {
      if (stageBytes_ + tileBytes(load.getType()) > available) {
        // What is computed from it would stay in registers too.
        holdInRegisters(load, registerLimit() - registersAcrossPhases());
        continue;
      }
      stageBytes_ += tileBytes(load.getType());
      schedule_.homes[load] = Home::Shared;
    }
    if (!copiesAhead || stageBytes_ == 0)
      return;
    // A load into a register would be waited for long before its row is.
    for (kernel::LoadOp load : nest_.getOps<kernel::LoadOp>()) {
      int64_t bytes = int64_t{schedule_.maxThreads} * bytesOf(load.getType());
      if (analysis_.levelOf(load) != kernel::Level::Row || load.getMask() ||
          schedule_.packing.isVector(load) || bytesOf(load.getType()) < 4 ||
          stageBytes_ + bytes > available)
        continue;
      stageBytes_ += bytes;
      schedule_.copiedScalars.push_back(load);
    }
  }

  void chooseStages() {
    int64_t wanted = analysis_.hasReduce() ? kBytesInFlight : kStripBytesInFlight;
    int64_t stage = stageBytes_ * residentBlocks();
    int ahead = std::max(1, ceilQuotient(wanted - stage / 2, stage));
    schedule_.stages = static_cast<int>(
        std::min<int64_t>(overrides_.stages.value_or(std::min(1 + ahead, kMaxStages)),
                          (sharedLimit() - scratchBytes()) / stageBytes_));
  }

  int64_t sharedLimit() { return sharedBytesPerBlock(target_, facts_); }

  /// A bound on the shared memory in which warps exchange their sums.
  int64_t scratchBytes() const {
    constexpr int64_t kForTallies = int64_t{6} * 1024;
    int64_t bytes = kLineBytes, slots = ceilPowerOfTwo(schedule_.maxTeamWarps());
    if (schedule_.packing.isAcrossRows)
      slots *= int64_t{schedule_.interleaved} * schedule_.packing.lanes;
    for (Operation &op : *nest_.getBody()) {
      if (isa<kernel::ReduceOp>(op))
        bytes += 2 * slots * bytesOf(op.getResult(0).getType()) + kLineBytes;
      else if (isa<kernel::TotalOp, kernel::PartialOp>(op))
        bytes += kForTallies;
    }
    if (!accumulates_ || !schedule_.foldsTeams() || schedule_.packing.isAcrossRows)
      return bytes;
    auto isSpread = [](kernel::AccumulateOp op) { return op.getKind() == ReduceKind::Spread; };
    int numbers = llvm::any_of(analysis_.accumulations(), isSpread) ? 4 : 1;
    return bytes + int64_t{schedule_.maxThreads} * (schedule_.packing.lanes * numbers + 1) *
                       bytesOf(analysis_.accumulations().front()->getOperand(0).getType());
  }

  /// The bytes that are read and written of one column of a row.
  int64_t columnBytes() const {
    int64_t bytes = loads_.stepBytes / schedule_.packing.lanes;
    for (kernel::StoreOp store : nest_.getOps<kernel::StoreOp>())
      if (variesByColumn(analysis_.levelOf(store.getValue())))
        bytes += bytesOf(store.getValue().getType());
    return bytes;
  }

  /// Whether eight warps get through the arithmetic as fast as memory delivers.
  bool isLight() const {
    constexpr int64_t kOpsPerByte = 3;
    int64_t ops = 0;
    for (const kernel::Phase &phase : analysis_.phases()) {
      ops += std::ssize(phase.reductions) + std::ssize(phase.effects);
      for (Operation *op : analysis_.sweptOps(phase)) {
        if (maskOf(op) || isa<arith::DivFOp, kernel::ReduceOp>(op) ||
            (isa<math::MathDialect>(op->getDialect()) && !isa<math::FmaOp>(op)))
          return false;
        ops += isa<kernel::LoadOp, arith::ExtFOp, arith::TruncFOp>(op) ? 0 : 1;
      }
    }
    return ops <= kOpsPerByte * columnBytes();
  }

  /// Every block that accumulates adds a row of partial results for the next kernel to read.
  int wantedBlocks() const {
    if (!accumulates_)
      return 16;
    if (!analysis_.hasReduce())
      return 6;
    bool isPlain = schedule_.spansWarps && schedule_.maxThreads >= 128 && schedule_.cluster == 1 &&
                   !schedule_.packing.isAcrossRows && schedule_.packing.lanes > 1 &&
                   !schedule_.paddedSegment;
    return std::clamp((isPlain && isLight() ? 256 : 512) / schedule_.maxThreads, 1, 6);
  }

  int residentBlocks() {
    // The fewest of any card that the target serves.
    int threads = target_ == Target::SM90A ? 2048 : 1536;
    int blocks =
        std::min(overrides_.blocks.value_or(wantedBlocks()), threads / schedule_.maxThreads);
    while (blocks > 1 && !overrides_.blocks && registersWith(blocks) < registers_)
      --blocks;
    if (stageBytes_ == 0)
      return blocks;
    int64_t each = schedule_.stages * stageBytes_ + scratchBytes() + kReservedSharedBytes;
    return std::clamp(static_cast<int>((sharedLimit() + kReservedSharedBytes) / each), 1, blocks);
  }

  /// A cluster lies within one group of multiprocessors, and groups differ in size from card to
  /// card. A crew that does not fit would start only when another has done all its rows.
  Size usableMultiprocessors() const {
    Size all = Size::symbol(kMultiprocessorsSymbol);
    return schedule_.cluster > 2 ? floorDiv(all * 10, 11) : all;
  }

  void chooseGrid() {
    int blocks = residentBlocks();
    // The estimate of registers is poor for totals, and for a sweep of shared memory.
    bool isForeseen = stageBytes_ == 0 && nest_.getOps<kernel::TotalOp>().empty();
    if (schedule_.persistent || isForeseen || overrides_.blocks)
      schedule_.blocksPerMultiprocessor = blocks;
    if (!schedule_.persistent) {
      schedule_.crews = schedule_.turns();
      schedule_.workers = schedule_.blocksPerRow;
      return;
    }
    Size multiprocessors = usableMultiprocessors();
    Size crews = floorDiv(multiprocessors * blocks, schedule_.blocksPerRow);
    if (nest_.getBatchAxes() > 0 && !analysis_.hasReduce()) {
      // A batch has the same bits in any company, so its shares must suit a large one too.
      crews = min(crews, ceilDiv(analysis_.batchRows(), 4 * rowsWorthAWorker()));
    } else {
      // Every multiprocessor gets a block, and more only as far as the rows repay them.
      Size repaid = floorDiv(analysis_.rowCount(), rowsWorthAWorker());
      crews = min(crews, max(floorDiv(multiprocessors, schedule_.blocksPerRow), repaid));
      crews = floorDiv(crews, max(analysis_.batchCount(), 1));
    }
    schedule_.crews = max(min(schedule_.turns(), crews), 1);
    schedule_.workers = schedule_.crews * (schedule_.foldsTeams() ? 1 : schedule_.teamsPerBlock());
  }

  /// The rows whose traffic is twice that of a worker's partial results.
  int64_t rowsWorthAWorker() const {
    constexpr int64_t kTimes = 2;
    int64_t partialBytes = 0;
    for (kernel::AccumulateOp op : analysis_.accumulations())
      if (!op.getPerRow())
        partialBytes +=
            2 * kernel::numbersPerPartial(op.getKind()) * bytesOf(op.getValue().getType());
    return std::max(1, ceilQuotient(kTimes * partialBytes, columnBytes()));
  }

  const kernel::NestAnalysis &analysis_;
  mutable kernel::NestOp nest_;
  SizeFacts &facts_;
  Target target_;
  const Overrides &overrides_;
  bool accumulates_;
  RowSchedule schedule_;
  SweptLoads loads_;
  int registers_ = 0;
  int64_t stageBytes_ = 0;
};

} // namespace

bool isSameInBatch(Operation *load) {
  auto nest = cast<kernel::NestOp>(load->getParentOp());
  return llvm::all_of(
      kernel::stridesOf(load).take_front(nest.getRows().size()).drop_front(nest.getBatchAxes()),
      [](const Size &stride) { return stride == 0; });
}

RowSchedule chooseRowSchedule(const kernel::NestAnalysis &analysis, SizeFacts &facts, Target target,
                              const Overrides &overrides) {
  return RowChooser(analysis, facts, target, overrides).choose();
}

std::string RowSchedule::str() const {
  std::string text;
  llvm::raw_string_ostream out(text);
  if (cluster > 1)
    out << "cluster of " << cluster << " x ";
  else if (blocksPerRow != 1)
    out << "blocks of ";
  if (packing.isAcrossRows)
    out << "band of " << interleaved * packing.lanes << " rows, " << maxThreads << " threads";
  else if (spansWarps)
    out << (threads.constant() ? "" : "up to ") << maxThreads << " threads a row";
  else
    out << stride << (stride == 1 ? " thread a row" : " threads a row");
  out << ", " << steps << " x " << packing.lanes << " elements a thread";

  if (slices > 1)
    out << ", " << slices << " threads a total";

  auto count = [&](Home home) { return llvm::count(llvm::make_second_range(homes), home); };
  if (streams)
    out << ", streamed";
  else if (count(Home::Registers))
    out << ", " << count(Home::Registers) << " in registers";
  if (count(Home::Shared))
    out << ", " << count(Home::Shared) << " in shared memory";
  if (stages > 1)
    out << " in " << stages << " stages";
  if (persistent)
    out << ", persistent" << (accumulators == Home::Global ? " with sums in memory" : "");
  return text;
}

} // namespace nf::ptx
