#include "ProductSchedule.h"

#include "Partition.h"

#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;

namespace nf::cpu {
namespace {

/// With more rows, packing the right operand costs less than it saves.
constexpr int64_t kFewRows = 16;
/// Unpacked, the right nest runs again for every few rows, so it may be little more than a cast.
constexpr int64_t kMostUnpackedCost = 12;
/// A block's sums start from zero, so this also bounds the rounding error.
constexpr int64_t kBlockSteps = 512;
constexpr int64_t kMostBlockColumns = 1024;
/// Each operand is packed again for every region along the other.
constexpr int64_t kRegionRows = 528, kRegionColumns = 1024;

int64_t alignUp(int64_t value, int64_t unit) { return *roundUp(value, unit).constant(); }

/// A load that is neither dense nor constant along a run is read one element at a time.
Nest::Runs chooseRuns(kernel::NestOp nest, Nest::Runs preferred) {
  auto scattered = [&](size_t axis) {
    return llvm::count_if(nest.getOps<kernel::LoadOp>(), [&](kernel::LoadOp load) {
      return load.getStrides()[axis] != 0 && load.getStrides()[axis] != 1;
    });
  };
  size_t rowAxes = nest.getRows().size();
  int64_t alongRows = scattered(rowAxes - 1);
  int64_t alongDepth = scattered(rowAxes + nest.getColumns().size() - 1);
  if (nest.getRows().back() == 1)
    return Nest::Runs::AlongColumns;
  if (alongRows == alongDepth)
    return preferred;
  return alongRows < alongDepth ? Nest::Runs::AlongRows : Nest::Runs::AlongColumns;
}

OperandSchedule chooseOperand(kernel::NestOp nest, Nest::Runs preferred) {
  OperandSchedule operand{Nest(nest, chooseRuns(nest, preferred))};
  llvm::append_range(operand.feeds, nest.getOps<kernel::FeedOp>());

  DenseSet<Value> awaited;
  for (Operation &op : llvm::reverse(*nest.getBody()))
    if (isa<kernel::FeedOp, kernel::ReduceOp>(op) ||
        (op.getNumResults() == 1 && awaited.contains(op.getResult(0))))
      awaited.insert_range(op.getOperands());
  for (const kernel::Phase &phase : operand.nest.phases()) {
    SmallVector<kernel::ReduceOp> pass;
    for (kernel::ReduceOp op : phase.reductions)
      (awaited.contains(op) ? pass : operand.riders).push_back(op);
    if (!pass.empty())
      operand.passes.push_back(std::move(pass));
  }
  return operand;
}

/// The one operand of the program that the right nest reads, alike for the whole batch.
BlockArgument onlySourceOf(const kernel::Product &product) {
  kernel::NestOp nest = product.rhs;
  SetVector<Value> sources;
  getUsedValuesDefinedAbove(nest.getRegion(), sources);
  auto isPlain = [&](Operation &op) {
    return !isa<kernel::ReduceOp, kernel::StoreOp>(op) &&
           llvm::all_of(kernel::stridesOf(&op).take_front(product.batch.size()),
                        [](const Size &stride) { return stride == 0; });
  };
  bool fits = sources.size() == 1 && llvm::all_of(*nest.getBody(), isPlain);
  return fits ? dyn_cast<BlockArgument>(sources.front()) : nullptr;
}

Method chooseMethod(const ProductSchedule &schedule, SizeFacts &facts, int64_t fewRows) {
  const OperandSchedule &right = schedule.right;
  if (fewRows == 0 || right.nest.hasReduce() ||
      costOf(right.nest) > kMostUnpackedCost * schedule.feeds() ||
      !facts.isAtMost(schedule.product.m, fewRows))
    return Method::Packed;
  return right.runsAlongDepth() ? Method::Dots : Method::ScaledRows;
}

Multiplier chooseMultiplier(const ProductSchedule &schedule, const Processor &processor,
                            const Overrides &overrides) {
  auto most =
      static_cast<Multiplier>(overrides.multiplier.value_or(static_cast<int64_t>(Multiplier::AMX)));
  if (!schedule.product.feedType().isBF16() || most == Multiplier::FMA)
    return Multiplier::FMA;
  if (schedule.method == Method::Packed &&
      (most == Multiplier::EmulatedAMX || (most == Multiplier::AMX && processor.has("amx-bf16"))))
    return most;
  return processor.has("avx512bf16") ? Multiplier::Pairs : Multiplier::FMA;
}

void chooseTile(const Processor &processor, ProductSchedule &schedule) {
  bool hasAVX512 = processor.has("avx512f");
  int64_t vectorBytes = hasAVX512 || schedule.usesMatrixUnit() ? 64 : 32;
  schedule.lanes = static_cast<int>(vectorBytes / bytesOf(schedule.word));
  schedule.epilogueLanes = 2 * schedule.lanes;
  if (schedule.method != Method::Packed) {
    schedule.tileHeights = {hasAVX512 ? 4 : 2, 1};
    schedule.tileVectors = 4;
    return;
  }
  // Two vectors across is the shape that reads least from the second cache for each multiplication.
  schedule.tileVectors = 2;
  schedule.turnSteps = schedule.usesMatrixUnit() ? 16 : 4;
  if (schedule.usesMatrixUnit())
    schedule.tileHeights = {32, 16};
  else if (hasAVX512)
    schedule.tileHeights = {12, 8, 4};
  else if (processor.has("fma"))
    schedule.tileHeights = {6, 4, 2};
  else
    schedule.tileHeights = {2};
}

void chooseBlocks(const Processor &processor, SizeFacts &facts, const Overrides &overrides,
                  int64_t fewRows, ProductSchedule &schedule) {
  // The packed right block takes half of the smallest second cache that such processors have.
  int64_t blockBytes = (processor.has("avx512f") ? 512 : 128) * int64_t{1024};
  int64_t steps = processor.has("avx512f") ? kBlockSteps : kBlockSteps / 2;
  // One row of tiles reads each weight once, so nothing need stay in the cache, and memory is
  // fastest in long runs. Each lane of a dot product has a sum of its own.
  if (!overrides.blockDepth && schedule.method == Method::Dots &&
      facts.isAtMost(schedule.product.m, schedule.tileRows()))
    steps = kBlockSteps / 2 * schedule.lanes;
  if (overrides.blockDepth)
    steps = llvm::divideCeilSigned(*overrides.blockDepth, schedule.depthPerStep());
  schedule.blockSteps = alignUp(steps, schedule.lanes);
  Size evenSteps = ceilDiv(schedule.innerDepth(), schedule.innerBlocks() * schedule.depthPerStep());
  if (std::optional<int64_t> even = evenSteps.constant())
    schedule.blockSteps = alignUp(std::max<int64_t>(*even, 1), schedule.lanes);

  int64_t most = kMostBlockColumns * (schedule.method == Method::ScaledRows ? 2 : 1);
  int64_t unit = schedule.columnUnit(), columns = most;
  if (schedule.method == Method::Packed)
    columns = blockBytes / (schedule.blockSteps * schedule.feeds() * bytesOf(schedule.word));
  columns = overrides.blockColumns.value_or(std::min(columns / unit * unit, most));
  columns = std::min(columns, schedule.product.n.constant().value_or(columns));
  schedule.blockColumns = alignUp(std::max<int64_t>(columns, 1), unit);
  schedule.regionColumns =
      alignUp(overrides.region.value_or(kRegionColumns), schedule.blockColumns);

  // Across its depth, the left operand is read in whole vectors and several cache lines at a time.
  constexpr int64_t kLeastRowsAcross = 48;
  int64_t strip = schedule.method == Method::Packed ? schedule.tileRows()
                                                    : alignUp(fewRows, schedule.tileRows());
  if (!schedule.left.runsAlongDepth())
    strip = alignUp(std::max(strip, kLeastRowsAcross),
                    std::lcm(schedule.tileRows(), int64_t{schedule.lanes}));
  schedule.stripRows = strip;
  schedule.regionRows = schedule.method == Method::Packed
                            ? alignUp(overrides.region.value_or(kRegionRows), strip)
                            : strip;
}

} // namespace

std::string ProductSchedule::str() const {
  constexpr const char *kMethods[] = {"packed", "few rows, by dots", "few rows, by scaled rows"};
  constexpr const char *kMultipliers[] = {"", " of bf16 pairs", " in AMX", " in emulated AMX"};
  return llvm::formatv("{0}, tiles of {1}x{2}{3}, blocks of {4} deep by {5}{6}",
                       kMethods[static_cast<int>(method)], tileRows(), tileColumns(),
                       kMultipliers[static_cast<int>(multiplier)], blockSteps * depthPerStep(),
                       blockColumns, partition.splitsDepth ? ", depth split" : "");
}

ProductSchedule chooseProductSchedule(kernel::ProductOp op, const Processor &processor,
                                      SizeFacts &facts, const Overrides &overrides,
                                      const std::set<int> &constants) {
  kernel::Product product(op);
  ProductSchedule schedule{product, chooseOperand(product.lhs, Nest::Runs::AlongColumns),
                           chooseOperand(product.rhs, Nest::Runs::AlongRows),
                           Nest(product.epilogue)};
  schedule.word =
      product.feedType().isF64() ? product.feedType() : Float32Type::get(op.getContext());
  if (BlockArgument source = onlySourceOf(product))
    if (auto operand = static_cast<int>(source.getArgNumber()); constants.contains(operand))
      schedule.constant = operand;
  // A packed constant costs nothing to pack, and only a single row reads faster in place.
  int64_t fewRows = overrides.fewRows.value_or(schedule.constant ? 1 : kFewRows);
  schedule.method = chooseMethod(schedule, facts, fewRows);
  // Few rows go through its panels faster than the queue can, and in order.
  bool outrunsQueue = schedule.constant && schedule.method == Method::Packed &&
                      facts.isAtMost(product.m, 2 * kFewRows);
  schedule.prefetches = overrides.prefetch.value_or(!outrunsQueue) != 0;
  schedule.multiplier = chooseMultiplier(schedule, processor, overrides);
  chooseTile(processor, schedule);
  chooseBlocks(processor, facts, overrides, fewRows, schedule);
  schedule.partition = choosePartition(schedule, facts, overrides);
  return schedule;
}

} // namespace nf::cpu
