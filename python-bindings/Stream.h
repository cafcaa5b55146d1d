// The streaming norm's layer.
#pragma once

#include "Errors.h"

#include "normfuse/Layers/StreamNorm.h"

#include <mutex>

namespace nf::python {

/// One thread's use of a layer. Recursive, as the handler of a warning may look at the layer.
struct Turn {
  std::unique_lock<std::recursive_mutex> lock;
  StreamNorm &norm;
  StreamNorm *operator->() const { return &norm; }
};

/// Waits until no other thread uses `layer`.
Turn turnAt(nb::handle layer);

void defineStream(nb::module_ &core);

} // namespace nf::python
