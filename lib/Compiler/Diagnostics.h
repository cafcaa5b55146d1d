// MLIR's diagnostics as messages about the user's source.
#pragma once

#include "normfuse/Frontend/Source.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/Pass/PassManager.h"

namespace nf {

/// `file:line:column`, or the file alone.
std::string placeOf(mlir::Location location, const Source &source);

/// Collects what the passes report, for as long as it lives.
class Diagnostics {
public:
  Diagnostics(mlir::MLIRContext &context, const Source &source);

  /// Also fails if the compilation was interrupted, or lacks the memory for its next step.
  Status run(mlir::PassManager &passes, mlir::Operation *module);
  const std::vector<std::string> &remarks() const { return remarks_; }

private:
  void collect(const mlir::Diagnostic &diagnostic);

  const Source &source_;
  Status firstError_;
  std::vector<std::string> remarks_;
  mlir::ScopedDiagnosticHandler handler_;
};

} // namespace nf
