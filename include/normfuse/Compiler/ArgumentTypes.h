// Arguments described in text, for compiling before there is any data.
#pragma once

#include "normfuse/Frontend/Source.h"
#include "normfuse/Runtime/TensorView.h"

namespace nf {

/// Reads `None`, a scalar of the parameter's kind, or a tensor type in MLIR's notation, such as
/// `?x4096xbf16`. A tensor is row-major unless a layout follows: `:channels_last`, `:column_major`,
/// `:strided` (any strides), or its axes from slowest to fastest, as in `:0,2,1`.
Result<ArgumentType> parseArgumentType(const Parameter &parameter, std::string_view text);

/// One type for each parameter, from texts that are positional or of the form `name=type`. A
/// parameter that is left out has its default; a `float` or a `Seed` needs none.
Result<std::vector<ArgumentType>> parseArgumentTypes(const FunctionDeclaration &function,
                                                     List<std::string> texts);

} // namespace nf
