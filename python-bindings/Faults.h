// The latch, its warning, and the simulator's injected faults.
#pragma once

#include "Errors.h"

namespace nf::python {

void defineFaults(nb::module_ &core);

} // namespace nf::python
