// What every schedule does alike: gather a kernel's arguments, and record its launch.
#pragma once

#include "normfuse/Dialect/Kernel/IR/NestAnalysis.h"
#include "normfuse/Runtime/Program.h"
#include "normfuse/Support/SizeFacts.h"
#include "normfuse/Target/Common/TargetOptions.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace nf {

/// What a schedule pass reads and fills in, beside the IR.
struct ScheduleContext {
  TargetOptions options;
  SizeFacts facts;
  Program program;
  /// The operands that are passed as a Constant.
  std::set<int> constants;
};

/// The place of a kernel.alloc among the program's temporaries.
int temporaryIndexOf(mlir::Value buffer);

/// The arguments of one kernel, gathered as its code is emitted.
class KernelArguments {
public:
  /// Emits, at the kernel's entry, the value of argument `position`: a pointer, an i64 or an f64.
  using Read = std::function<mlir::Value(unsigned position, mlir::Type type)>;
  KernelArguments(mlir::Type pointerType, Read read)
      : pointerType_(pointerType), read_(std::move(read)) {}

  /// The pointer to a buffer, or the value of a scalar, that the program's function defines.
  mlir::Value operator[](mlir::Value outside);
  /// A size as an i64: a constant, or an argument that the host works out.
  mlir::Value size(mlir::OpBuilder &builder, mlir::Location location, const Size &size);

  const std::vector<KernelArgument> &list() const { return list_; }

private:
  mlir::Value append(KernelArgument argument, mlir::Type type);

  mlir::Type pointerType_;
  Read read_;
  std::vector<KernelArgument> list_;
  llvm::DenseMap<mlir::Value, mlir::Value> operands_;
  std::map<Size, mlir::Value> sizes_;
};

struct ScheduledLaunch {
  /// With `arguments`, `tasks`, `threads`, `sharedBytes`, `cluster` and `schedule` filled in.
  Launch launch;
  /// The value of the nest's `workers` symbol, if it has one.
  Size workers;
  /// Kernels that the schedule adds around it, each complete, with its own name and cost.
  std::vector<Launch> before, after;
};

/// Memory for the schedule's own use in `launch`: `count` elements, aligned and not cleared.
mlir::Value allocateScratch(kernel::LaunchOp launch, mlir::Type elementType, const Size &count);

/// Calls `schedule` for each kernel.launch in order, which emits the kernel under the launch's name
/// elsewhere in the module. Appends the launches and temporaries to `program`, and erases the
/// functions that held them. A nest's `workers` symbol is replaced before later launches are seen.
llvm::LogicalResult
scheduleLaunches(mlir::ModuleOp module, Program &program,
                 llvm::function_ref<llvm::FailureOr<ScheduledLaunch>(kernel::LaunchOp)> schedule);

/// The value that leaves any other unchanged under `kind`, of a scalar or vector `type`.
mlir::Value identityOf(mlir::OpBuilder &builder, mlir::Location location, ReduceKind kind,
                       mlir::Type type);
mlir::Value combine(mlir::OpBuilder &builder, mlir::Location location, ReduceKind kind,
                    mlir::Value a, mlir::Value b);

/// Copies an arith or math op onto new operands. With `lanes`, scalar operands are broadcast and
/// the result is a vector.
mlir::Value cloneOnLanes(mlir::OpBuilder &builder, mlir::Operation *op, mlir::ValueRange operands,
                         std::optional<int64_t> lanes);

} // namespace nf
