// Replaces each kernel.launch by a function that does one task.
#include "SchedulePass.h"

#include "Chain/ChainKernel.h"
#include "Halves.h"
#include "Kernels.h"
#include "Product/ProductKernel.h"
#include "Scan.h"
#include "Sort.h"

#include "normfuse/Target/Common/SchedulePassBase.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace nf::cpu {
namespace {

LogicalResult checkNoArithmeticOnHalves(ModuleOp module) {
  WalkResult walk = module.walk([](Operation *op) -> WalkResult {
    if (isa<kernel::StoreOp, kernel::FeedOp, arith::ExtFOp, arith::SelectOp>(op) ||
        (llvm::none_of(op->getOperandTypes(), isHalf) &&
         !(isa<kernel::TotalOp>(op) && isHalf(op->getResult(0).getType()))))
      return success();
    return op->emitOpError("cannot compute in a 16-bit float; extend its operands first");
  });
  return failure(walk.wasInterrupted());
}

ScheduledLaunch scheduleLaunch(kernel::LaunchOp op, const Processor &processor,
                               ScheduleContext &context, const Overrides &overrides) {
  SizeFacts &facts = context.facts;
  if (auto sort = dyn_cast<kernel::SortOp>(op.getBody()->front()))
    return emitSort(sort, processor);
  if (kernel::ProductOp product = kernel::productOf(op))
    return emitProduct(
        op, chooseProductSchedule(product, processor, facts, overrides, context.constants),
        processor);
  if (kernel::ChainOp chain = kernel::chainOf(op))
    return emitChain(op, chooseChainSchedule(chain, processor, facts, overrides), processor);
  if (auto nest = cast<kernel::NestOp>(op.getBody()->front()); nest.getInOrder())
    return scheduleScan(nest, processor, overrides);

  std::vector<Nest> nests;
  std::vector<Schedule> schedules;
  for (kernel::NestOp nest : op.getOps<kernel::NestOp>())
    schedules.push_back(chooseSchedule(nests.emplace_back(nest), processor, facts, overrides));
  Division division = nests.front().isMap() ? divideMaps(schedules, overrides)
                                            : divide(nests.front(), schedules.front(), overrides);

  KernelBuilder b(op, processor);
  SmallVector<std::string> choices;
  for (auto [nest, schedule] : llvm::zip(nests, schedules)) {
    emitNest(b, nest, schedule, division);
    if (!llvm::is_contained(choices, schedule.str()))
      choices.push_back(schedule.str());
  }
  return {{.arguments = b.finish(),
           .tasks = division.tasks,
           .threads = division.threads,
           .schedule = llvm::join(choices, "; ")},
          division.workers};
}

class SchedulePass : public PassWrapper<SchedulePass, SchedulePassBase> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SchedulePass)

  explicit SchedulePass(ScheduleContext *context) { givenContext = context; }
  SchedulePass(const SchedulePass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "nf-schedule-cpu"; }
  StringRef getDescription() const override { return "Schedule kernels as loops over vectors"; }

private:
  void readTargetOptions(TargetOptions &options) const override { options.cpu = cpu_; }

  Status schedule(ScheduleContext &context) override {
    NF_ASSIGN(processor, Processor::named(context.options.cpu));
    NF_ASSIGN(overrides, Overrides::parse(context.options.schedule));
    auto scheduleOne = [&](kernel::LaunchOp op) -> FailureOr<ScheduledLaunch> {
      return scheduleLaunch(op, processor, context, overrides);
    };
    if (failed(checkNoArithmeticOnHalves(getOperation())) ||
        failed(scheduleLaunches(getOperation(), context.program, scheduleOne)))
      signalPassFailure();
    return {};
  }

  Option<std::string> cpu_{*this, "cpu", llvm::cl::desc("The processor; by default this one")};
};

} // namespace

std::unique_ptr<Pass> createSchedulePass(ScheduleContext *context) {
  return std::make_unique<SchedulePass>(context);
}

} // namespace nf::cpu
