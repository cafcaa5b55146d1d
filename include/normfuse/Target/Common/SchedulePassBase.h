// What the schedule passes of all targets share.
#pragma once

#include "normfuse/Target/Common/Scheduling.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace nf {

/// Works in the compiler's context, or under normfuse-opt in one that its options describe.
class SchedulePassBase : public mlir::OperationPass<mlir::ModuleOp> {
protected:
  explicit SchedulePassBase(mlir::TypeID id) : OperationPass(id) {}
  SchedulePassBase(const SchedulePassBase &other)
      : OperationPass(other), givenContext(other.givenContext) {}

  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    registry.insert<mlir::arith::ArithDialect, mlir::LLVM::LLVMDialect, mlir::math::MathDialect,
                    mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
  }

  void runOnOperation() final {
    ScheduleContext own;
    Status status = givenContext ? Status() : readOptions(own);
    if (status.ok())
      status = schedule(givenContext ? *givenContext : own);
    if (!status.ok()) {
      mlir::emitError(getOperation().getLoc(), status.message());
      signalPassFailure();
    }
  }

  virtual void readTargetOptions(TargetOptions &options) const = 0;
  /// An error that has a place is emitted there instead, and fails the pass.
  virtual Status schedule(ScheduleContext &context) = 0;

  ScheduleContext *givenContext = nullptr;

private:
  Status readOptions(ScheduleContext &context) const {
    SymbolValues example;
    NF_TRY(readValues(example_, example));
    context.facts = SizeFacts({}, std::move(example));
    readTargetOptions(context.options);
    return readValues(schedule_, context.options.schedule);
  }

  static Status readValues(llvm::ArrayRef<std::string> entries, SymbolValues &values) {
    for (const std::string &entry : entries) {
      auto [name, value] = llvm::StringRef(entry).split('=');
      if (value.getAsInteger(10, values[name.str()]))
        return invalidArgument("expected name=integer, not '" + entry + "'");
    }
    return {};
  }

  ListOption<std::string> example_{*this, "example",
                                   llvm::cl::desc("Typical sizes, as name=value")};
  ListOption<std::string> schedule_{*this, "schedule", llvm::cl::desc("Overrides, as name=value")};
};

} // namespace nf
