#include "ProductLaunch.h"

#include "ProductKernels.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace nf::ptx {

WrittenBuffer rangeOf(KernelBuilder &b, kernel::StoreOp store) {
  constexpr int64_t kWordBits = 32;
  auto nest = cast<kernel::NestOp>(store->getParentOp());
  Size lowest = store.getOffset(), count = 1, hasElements = 1;
  for (auto [axis, stride] : llvm::enumerate(store.getStrides())) {
    if (stride == 0)
      continue;
    Size extent = extentOf(nest, axis), last = max(extent - 1, 0);
    lowest += min(stride, 0) * last;
    count += max(stride, -stride) * last;
    hasElements = min(hasElements, extent);
  }
  Value buffer = store.getBuffer();
  if (isOfBits(store))
    return {b.describe(buffer), floorDiv(lowest, 8), hasElements * ceilDiv(count, kWordBits) * 4,
            DType::Bool, /*isBitMask=*/true};
  Type element = kernel::elementTypeOf(buffer);
  return {b.describe(buffer), lowest * bytesOf(element), hasElements * count, dtypeOf(element)};
}

std::string locationOf(kernel::LaunchOp op) {
  auto place = op.getLoc()->findInstanceOf<FileLineColLoc>();
  if (!place)
    return op.getName().str();
  return llvm::formatv("{0}:{1}:{2}", place.getFilename().getValue(), place.getLine(),
                       place.getColumn());
}

namespace {

class ProductLauncher {
public:
  ProductLauncher(Operation *gpuModule, kernel::LaunchOp op, const ProductSchedule &schedule)
      : gpuModule_(gpuModule), op_(op), product_(kernel::productOf(op)) {
    if (schedule.splits)
      buffers_.emplace(op, product_, *schedule.splits);
  }

  Launch multiply(const ProductSchedule &schedule, StringRef suffix = "") {
    Launch launch{.tasks = schedule.tiles(),
                  .threads = schedule.threads(),
                  .cluster = schedule.cluster,
                  .schedule = schedule.str()};
    KernelBuilder b(gpuModule_, op_, schedule.threads(), suffix);
    std::optional<Shares> shares;
    if (buffers_)
      shares.emplace(b, product_, *buffers_);
    if (schedule.unit == Unit::WGMMA) {
      Size clusters = max(floorDiv(Size::symbol(kMultiprocessorsSymbol), schedule.cluster), 1);
      launch.tasks = min(launch.tasks, clusters * schedule.cluster);
      emitWarpgroupProduct(b, product_, schedule, shares ? &*shares : nullptr, launch.tasks);
      launch.writes = writesOf(b);
    } else {
      emitWarpProduct(b, product_, schedule, shares ? &*shares : nullptr);
    }
    b.finish(launch, schedule.blocksPerMultiprocessor);
    return launch;
  }

  Launch addShares(const ProductSchedule &schedule) {
    Launch launch{.threads = kMapThreads, .schedule = "sum of a product's shares"};
    KernelBuilder b(gpuModule_, op_, kMapThreads, "_shares");
    launch.tasks = emitSumOfShares(b, product_, schedule, Shares(b, product_, *buffers_));
    b.finish(launch);
    // The shares are written once and read once.
    for (Value buffer : buffers_->all)
      launch.bytesMoved += 2 * kernel::bytesOf(buffer, countOf(buffer));
    return launch;
  }

private:
  static Size countOf(Value scratch) { return scratch.getDefiningOp<kernel::AllocOp>().getCount(); }

  std::vector<WrittenBuffer> writesOf(KernelBuilder &b) {
    std::vector<WrittenBuffer> writes;
    if (!buffers_) {
      op_.walk([&](kernel::StoreOp store) { writes.push_back(rangeOf(b, store)); });
      return writes;
    }
    for (Value buffer : buffers_->all)
      writes.push_back(
          {b.describe(buffer), 0, countOf(buffer), dtypeOf(kernel::elementTypeOf(buffer))});
    return writes;
  }

  Operation *gpuModule_;
  kernel::LaunchOp op_;
  kernel::Product product_;
  std::optional<ShareBuffers> buffers_;
};

} // namespace

ScheduledLaunch scheduleProduct(Operation *gpuModule, kernel::LaunchOp op, ScheduleContext &context,
                                const Overrides &overrides) {
  ProductChoice choice = chooseProductSchedule(kernel::Product(kernel::productOf(op)),
                                               context.facts, context.options, overrides);
  for (const Size &size : choice.assumedShort)
    context.program.checks.push_back(
        {.condition = {Condition::Kind::NonNegative, kLongestMappedAxis - size},
         .location = locationOf(op),
         .message = "an axis of {} elements is too long for wgmma; compile with wgmma=0",
         .values = {size}});

  ProductLauncher launcher(gpuModule, op, choice.schedule);
  ScheduledLaunch scheduled{launcher.multiply(choice.schedule)};
  if (choice.fallback)
    scheduled.launch.fallback.push_back(launcher.multiply(*choice.fallback, "_fallback"));
  if (choice.schedule.splits)
    scheduled.after.push_back(launcher.addShares(choice.schedule));
  return scheduled;
}

} // namespace nf::ptx
