// A Cache takes one append in a call, and is then read up to the end of the new rows. No later
// append changes what was read, so the backward pass can read it again from the same memory.
#pragma once

#include "Indexing.h"

namespace nf::frontend {

/// All of the memory of `cache`, as a plain tensor. It serves only to work out a window.
Tensor wholeCache(const Tensor &cache);
/// `rows` has the shape of the window's counts.
Status append(Emitter &emitter, Position position, State &cache, const Window &window,
              const Tensor &rows);
/// All rows up to the end of the append, which must hold `window`.
Result<Tensor> rowsSoFar(Emitter &emitter, Position position, const State &cache,
                         const Window &window);

} // namespace nf::frontend
