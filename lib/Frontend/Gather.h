// Indexing by an Int tensor.
#pragma once

#include "Indexing.h"

namespace nf::frontend {

Result<Value> gather(Emitter &emitter, Position position, const Tensor &table,
                     const Window::Pick &pick);

} // namespace nf::frontend
