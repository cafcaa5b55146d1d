// Replaces each kernel.launch by a function that does one task.
#include "SchedulePass.h"

#include "Chain/ChainKernel.h"
#include "Halves.h"
#include "Kernels.h"
#include "Product/ProductKernel.h"
#include "Scan.h"
#include "Sort.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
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

class SchedulePass : public PassWrapper<SchedulePass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SchedulePass)

  explicit SchedulePass(ScheduleContext *context) : context_(context) {}
  SchedulePass(const SchedulePass &other) : PassWrapper(other), context_(other.context_) {}

  StringRef getArgument() const override { return "nf-schedule-cpu"; }
  StringRef getDescription() const override { return "Schedule kernels as loops over vectors"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, LLVM::LLVMDialect, math::MathDialect, scf::SCFDialect,
                    vector::VectorDialect>();
  }

  void runOnOperation() override {
    ScheduleContext own;
    Status status = context_ ? Status() : readOptions(own);
    if (status.ok())
      status = schedule(context_ ? *context_ : own);
    if (!status.ok()) {
      emitError(getOperation().getLoc(), status.message());
      signalPassFailure();
    }
  }

private:
  Status schedule(ScheduleContext &context) {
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

  Status readOptions(ScheduleContext &context) {
    SymbolValues example;
    NF_TRY(readValues(example_, example));
    context.facts = SizeFacts({}, std::move(example));
    context.options.cpu = cpu_;
    return readValues(schedule_, context.options.schedule);
  }

  static Status readValues(ArrayRef<std::string> entries, SymbolValues &values) {
    for (const std::string &entry : entries) {
      auto [name, value] = StringRef(entry).split('=');
      if (value.getAsInteger(10, values[name.str()]))
        return invalidArgument("expected name=integer, not '" + entry + "'");
    }
    return {};
  }

  ScheduleContext *context_;
  Option<std::string> cpu_{*this, "cpu", llvm::cl::desc("The processor; by default this one")};
  ListOption<std::string> example_{*this, "example",
                                   llvm::cl::desc("Typical sizes, as name=value")};
  ListOption<std::string> schedule_{*this, "schedule", llvm::cl::desc("Overrides, as name=value")};
};

} // namespace

std::unique_ptr<Pass> createSchedulePass(ScheduleContext *context) {
  return std::make_unique<SchedulePass>(context);
}

} // namespace nf::cpu
