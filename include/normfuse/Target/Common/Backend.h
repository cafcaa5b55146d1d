// The three steps by which a target turns kernels into code.
#pragma once

#include "normfuse/Support/PrologueCosts.h"
#include "normfuse/Support/Status.h"
#include "normfuse/Target/Common/Scheduling.h"

#include "mlir/Pass/PassManager.h"

namespace nf {

class Backend {
public:
  virtual ~Backend() = default;

  /// Adds the dialects, conversions and translations that the steps need.
  virtual void registerDialects(mlir::DialectRegistry &registry) const = 0;
  /// Makes the passes known to normfuse-opt.
  virtual void registerPasses() const = 0;

  /// The most elements of a reduction that one team should sweep. Longer ones are split.
  virtual int64_t widestRow(const TargetOptions &) const { return 1 << 18; }
  /// The same where neighbours in memory belong to different rows.
  virtual int64_t widestStridedRow(const TargetOptions &) const { return 1 << 10; }

  /// What a prologue costs in this target's products.
  virtual PrologueCosts prologueCosts(const TargetOptions &) const { return {}; }

  /// Adds the module passes that replace the kernel dialect by loops over vectors. They fill in the
  /// launches and temporaries of `context.program`.
  virtual void addSchedule(mlir::OpPassManager &passes, ScheduleContext &context) const = 0;
  /// Adds the module passes that go on to the LLVM dialect.
  virtual void addLowering(mlir::OpPassManager &passes, ScheduleContext &context) const = 0;
  /// Fills in the code and features of `context.program`; or with `llvmText`, writes the optimised
  /// LLVM IR there.
  virtual Status generateCode(mlir::ModuleOp module, ScheduleContext &context,
                              std::string *llvmText) const = 0;
};

} // namespace nf
