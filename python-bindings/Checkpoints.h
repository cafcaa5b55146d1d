// Checkpoints of layers and tensors.
#pragma once

#include "Errors.h"

namespace nf::python {

void defineCheckpoints(nb::module_ &core);

} // namespace nf::python
