#include "Diagnostics.h"

#include "normfuse/Support/Headroom.h"
#include "normfuse/Support/Interruption.h"

using namespace mlir;

namespace nf {

std::string placeOf(Location location, const Source &source) {
  auto place = location->findInstanceOf<FileLineColLoc>();
  if (!place)
    return source.fileName();
  return source.fileName() + ":" + std::to_string(place.getLine()) + ":" +
         std::to_string(place.getColumn());
}

Diagnostics::Diagnostics(MLIRContext &context, const Source &source)
    : source_(source), handler_(&context, [this](Diagnostic &diagnostic) { collect(diagnostic); }) {
  context.printOpOnDiagnostic(false);
}

Status Diagnostics::run(PassManager &passes, Operation *module) {
  const LogicalResult outcome = passes.run(module);
  NF_TRY(Interruption::check());
  if (succeeded(outcome)) {
    size_t operations = 0;
    module->walk([&](Operation *) { ++operations; });
    return checkHeadroom(operations);
  }
  return firstError_.ok() ? Status(StatusCode::Internal, "internal error: a pass failed")
                          : firstError_;
}

void Diagnostics::collect(const Diagnostic &diagnostic) {
  std::string message = diagnostic.str();
  if (diagnostic.getSeverity() == DiagnosticSeverity::Remark) {
    std::string remark = placeOf(diagnostic.getLocation(), source_) + ": " + message;
    if (!llvm::is_contained(remarks_, remark))
      remarks_.push_back(std::move(remark));
  }
  if (diagnostic.getSeverity() != DiagnosticSeverity::Error || !firstError_.ok())
    return;

  // A message that starts with an op's quoted name is about the IR, which no user wrote.
  bool isBug = message.starts_with('\'') && StringRef(message).contains("' op ");
  StringRef severity = isBug ? "internal error" : "error";
  auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  firstError_ = {isBug ? StatusCode::Internal : StatusCode::InvalidArgument,
                 place ? source_.describe(static_cast<int>(place.getLine()),
                                          static_cast<int>(place.getColumn()), severity, message)
                       : source_.fileName() + ": " + severity.str() + ": " + message};
}

} // namespace nf
