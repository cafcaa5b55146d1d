#include "normfuse/Target/Common/Scheduling.h"

#include "LaunchCost.h"

#include "normfuse/Support/Interruption.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace nf {

int temporaryIndexOf(Value buffer) {
  auto allocations = buffer.getParentBlock()->getOps<kernel::AllocOp>();
  auto found = llvm::find(allocations, buffer.getDefiningOp<kernel::AllocOp>());
  return static_cast<int>(std::distance(allocations.begin(), found));
}

Value KernelArguments::append(KernelArgument argument, Type type) {
  list_.push_back(std::move(argument));
  return read_(list_.size() - 1, type);
}

Value KernelArguments::operator[](Value outside) {
  if (Value known = operands_.lookup(outside))
    return known;
  KernelArgument argument;
  if (auto operand = dyn_cast<BlockArgument>(outside))
    argument = {KernelArgument::Kind::Operand, static_cast<int>(operand.getArgNumber())};
  else
    argument = {KernelArgument::Kind::Temporary, temporaryIndexOf(outside)};
  Type type = isa<kernel::BufferType>(outside.getType()) ? pointerType_ : outside.getType();
  return operands_[outside] = append(argument, type);
}

Value KernelArguments::size(OpBuilder &builder, Location location, const Size &size) {
  if (std::optional<int64_t> constant = size.constant())
    return arith::ConstantIntOp::create(builder, location, *constant, 64);
  Value &value = sizes_[size];
  if (!value)
    value = append({KernelArgument::Kind::Integer, 0, size}, builder.getI64Type());
  return value;
}

Value allocateScratch(kernel::LaunchOp launch, Type elementType, const Size &count) {
  // Just before the launch, it moves no temporary that a kernel has already named by its index.
  OpBuilder builder(launch);
  return kernel::AllocOp::create(builder, launch.getLoc(),
                                 kernel::BufferType::get(launch.getContext(), elementType), count);
}

/// Only allocations and totals mention a nest's workers.
static void defineWorkers(func::FuncOp function, StringRef symbol, const Size &workers) {
  auto define = [&](const Size &size) {
    return size.substitute([&](const std::string &name) {
      return name == symbol ? std::optional(workers) : std::nullopt;
    });
  };
  function.walk([&](Operation *op) {
    if (auto allocation = dyn_cast<kernel::AllocOp>(op))
      allocation.setCount(define(allocation.getCount()));
    else if (auto total = dyn_cast<kernel::TotalOp>(op))
      total.setCount(define(total.getCount()));
  });
}

LogicalResult
scheduleLaunches(ModuleOp module, Program &program,
                 function_ref<FailureOr<ScheduledLaunch>(kernel::LaunchOp)> schedule) {
  for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>())) {
    for (auto op : function.getOps<kernel::LaunchOp>()) {
      if (!Interruption::check())
        return failure();
      FailureOr<ScheduledLaunch> scheduled = schedule(op);
      if (failed(scheduled))
        return failure();
      for (auto nest : op.getOps<kernel::NestOp>())
        if (std::optional<StringRef> symbol = nest.getWorkers())
          defineWorkers(function, *symbol, scheduled->workers);
      scheduled->launch.kernel = op.getName().str();
      describeCost(op, scheduled->workers, scheduled->launch);
      llvm::append_range(program.launches, scheduled->before);
      program.launches.push_back(std::move(scheduled->launch));
      llvm::append_range(program.launches, scheduled->after);
    }
    for (auto allocation : function.getOps<kernel::AllocOp>())
      program.temporaries.push_back(kernel::bytesOf(allocation, allocation.getCount()));
    function.erase();
  }
  return success();
}

} // namespace nf
