// From a source function to a Program. No MLIR is visible here.
#pragma once

#include "normfuse/Frontend/Source.h"
#include "normfuse/Runtime/Program.h"
#include "normfuse/Target/Common/TargetOptions.h"

namespace nf {

/// Which backward program of a forward one is wanted.
struct BackwardRequest {
  /// By result; nothing where no gradient arrives.
  std::vector<std::optional<TensorForm>> cotangents;
  /// By parameter: whether its gradient is computed. A subset of Request::differentiable.
  std::vector<bool> wanted;
  /// By parameter, or empty: the buffer that the gradient is added to, if any.
  std::vector<std::optional<TensorForm>> into;
  auto operator<=>(const BackwardRequest &) const = default;
};

struct Request {
  Signature signature;
  /// By parameter, or empty: the tensors whose gradients the tape must allow.
  std::vector<bool> differentiable;
  /// If set, the backward program is compiled. It fits the tape of every forward program with the
  /// same signature and `differentiable` whose guards the same arguments pass.
  std::optional<BackwardRequest> backward;
  /// Sizes to compile in.
  SymbolValues fixedSizes;
  /// Sizes, strides and addresses of a typical call, as far as known. The program is tuned for
  /// calls like it, and its guards say which those are. See SizeFacts.
  SymbolValues example;
  TargetOptions target;
  /// By parameter, or empty: the tensors that are passed as a Constant.
  std::vector<bool> constants;
};

/// A function's results and demands, known before any code is generated.
struct Interface {
  /// The operands of the forward program, the tape aside. isRead is not yet known.
  std::vector<Operand> operands;
  std::vector<Check> checks;
  /// By result: whether it depends smoothly on a float tensor.
  std::vector<bool> isDifferentiable;
  bool returnsTuple = false;
  /// The size names that shape the schedule, such as a row's width: worth compiling in.
  std::vector<std::string> shapingSizes;
  /// The sizes whose values the source itself needed. With other values, ask again.
  SymbolValues fixedSizes;
};

/// All three may be called from any thread.
Result<Interface> describe(const Source &source, const Signature &signature,
                           const SymbolValues &example);
Result<Program> compile(const Source &source, const Request &request);

/// The stages after which the IR can be printed, in order; the last is "llvm".
std::span<const std::string_view> stageNames();
Result<std::string> printStage(const Source &source, const Request &request,
                               std::string_view stage);

} // namespace nf
