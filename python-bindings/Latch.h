// The latch of a device, and its warning.
#pragma once

#include "Errors.h"

namespace nf::python {

void defineLatch(nb::module_ &core);

} // namespace nf::python
