// Runs a function at compile time. What is left for run time becomes ops.
#pragma once

#include "Parameters.h"

namespace nf::frontend {

struct Returned {
  Argument result;
  llvm::StringRef name; ///< If it is a variable.
};

/// Calls are inlined, branches chosen, and loops over tuples unrolled.
Result<Returned> evaluateFunction(Emitter &emitter, const ast::File &file,
                                  const ast::Function &function, Variables variables);

/// Outside any function, where only the constants of `file` have values.
Result<Value> evaluateConstant(Emitter &emitter, const ast::File &file,
                               const ast::Expression &expression);
/// Runs one of the assignments at the top level.
Status defineConstants(Emitter &emitter, ast::File &file, const ast::Statement &assignment);

} // namespace nf::frontend
