// The streaming norm's layer, and checkpoints.
#pragma once

#include "Errors.h"

namespace nf::python {

void defineStream(nb::module_ &core);

} // namespace nf::python
