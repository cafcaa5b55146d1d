// Replaces each kernel.launch by a gpu.func.
#include "Chain/ChainLaunch.h"
#include "Kernels.h"
#include "Passes.h"
#include "Product/ProductLaunch.h"
#include "Scan.h"
#include "Sort.h"

#include "normfuse/Dialect/Kernel/IR/Chain.h"
#include "normfuse/Target/Common/SchedulePassBase.h"

using namespace mlir;

namespace nf::ptx {
namespace {

class Scheduler {
public:
  Scheduler(ModuleOp module, ScheduleContext &context, const Overrides &overrides)
      : kernels_(createKernelModule(module)), context_(context), facts_(context.facts),
        target_(context.options.target), overrides_(overrides) {}

  FailureOr<ScheduledLaunch> operator()(kernel::LaunchOp op) {
    if (auto sort = dyn_cast<kernel::SortOp>(op.getBody()->front()))
      return emitSort(kernels_, sort);
    if (kernel::productOf(op))
      return scheduleProduct(kernels_, op, context_, overrides_);
    if (kernel::chainOf(op))
      return scheduleChain(kernels_, op, context_, overrides_);
    if (auto nest = cast<kernel::NestOp>(op.getBody()->front()); nest.getInOrder())
      return scheduleScan(kernels_, nest, overrides_);
    std::vector<kernel::NestAnalysis> nests;
    for (kernel::NestOp nest : op.getOps<kernel::NestOp>())
      nests.emplace_back(nest);
    ScheduledLaunch scheduled = llvm::all_of(nests, std::mem_fn(&kernel::NestAnalysis::isMap))
                                    ? scheduleMaps(op, nests)
                                    : scheduleRows(op, nests.front());

    constexpr int64_t kAlwaysAvailable = 48 * 1024;
    int64_t bytes = scheduled.launch.sharedBytes;
    if (bytes > kAlwaysAvailable && bytes > sharedBytesPerBlock(target_, facts_))
      return op.emitError() << "this kernel's reductions need " << bytes
                            << " bytes of shared memory, and a block has "
                            << sharedBytesPerBlock(target_, facts_);
    return scheduled;
  }

private:
  ScheduledLaunch scheduleRows(kernel::LaunchOp op, const kernel::NestAnalysis &nest) {
    RowSchedule schedule = chooseRowSchedule(nest, facts_, target_, overrides_);
    Launch launch{.tasks = nest.batchCount() * schedule.crews * schedule.blocksPerRow,
                  .threads = schedule.threads,
                  .cluster = schedule.cluster,
                  .schedule = schedule.str()};
    KernelBuilder b(kernels_, op, schedule.maxThreads);
    emitRows(b, nest, schedule);
    b.finish(launch, schedule.blocksPerMultiprocessor);
    return {std::move(launch), schedule.workers};
  }

  /// Each nest has a range of the blocks.
  ScheduledLaunch scheduleMaps(kernel::LaunchOp op, ArrayRef<kernel::NestAnalysis> nests) {
    Launch launch{.threads = kMapThreads};
    llvm::SetVector<std::string, std::vector<std::string>, std::set<std::string>> choices;
    KernelBuilder b(kernels_, op, kMapThreads);
    for (const kernel::NestAnalysis &nest : nests) {
      MapSchedule schedule = chooseMapSchedule(nest, facts_);
      Int block = b.block() - b.size(launch.tasks).narrow();
      Value isOwn = nests.size() == 1
                        ? Value()
                        : b.both(block.like(-1) < block, block < b.size(schedule.blocks));
      b.when(isOwn, [&] { emitMap(b, nest, schedule, block); });
      launch.tasks += schedule.blocks;
      choices.insert(schedule.str());
    }
    launch.schedule = llvm::join(choices, "; ");
    b.finish(launch);
    return {std::move(launch)};
  }

  Operation *kernels_;
  ScheduleContext &context_;
  SizeFacts &facts_;
  Target target_;
  const Overrides &overrides_;
};

class SchedulePass : public PassWrapper<SchedulePass, SchedulePassBase> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SchedulePass)

  explicit SchedulePass(ScheduleContext *context) { givenContext = context; }
  SchedulePass(const SchedulePass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "nf-schedule-ptx"; }
  StringRef getDescription() const override { return "Schedule kernels on a GPU's threads"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    SchedulePassBase::getDependentDialects(registry);
    registerGPUDialects(registry);
  }

private:
  void readTargetOptions(TargetOptions &options) const override {
    options.target = target_;
    options.precision = tf32_ ? Precision::TF32 : Precision::F32;
  }

  Status schedule(ScheduleContext &context) override {
    NF_ASSIGN(overrides, Overrides::parse(context.options.schedule));
    ModuleOp module = getOperation();
    if (failed(scheduleLaunches(module, context.program, Scheduler(module, context, overrides))))
      signalPassFailure();
    return {};
  }

  Option<Target> target_{*this, "target", llvm::cl::desc("The GPU"), llvm::cl::init(Target::SM80),
                         llvm::cl::values(clEnumValN(Target::SM80, "sm_80", "Ampere and later"),
                                          clEnumValN(Target::SM90A, "sm_90a", "Hopper"))};
  Option<bool> tf32_{*this, "tf32", llvm::cl::desc("Let f32 products use tensor cores")};
};

} // namespace

std::unique_ptr<Pass> createSchedulePass(ScheduleContext *context) {
  return std::make_unique<SchedulePass>(context);
}

} // namespace nf::ptx
