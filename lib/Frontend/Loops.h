// Loops along the first axis of tensors. Their length is known only at run time, so they become an
// nf.loop, which carries states and nothing else.
#pragma once

#include "Parameters.h"

namespace nf::frontend {

/// Tensors of one length, for one loop to go along.
Result<Value> zipTensors(Emitter &emitter, llvm::ArrayRef<Argument> arguments);

/// `step` assigns its argument to the loop's target, and runs the body on `variables`.
Status loopAlong(Emitter &emitter, const ast::Statement &loop, const Argument &sequence,
                 Variables &variables, llvm::function_ref<Status(const Value &)> step);

/// `list += added`, for a list that an open loop fills.
Result<Value> collect(Emitter &emitter, const Collected &list, const Argument &added);

/// An error if a loop has left the variable `name` with nothing to read.
Status checkReadable(const Emitter &emitter, const ast::Word &name, const Value &value);

} // namespace nf::frontend
