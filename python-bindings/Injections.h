// The faults that tests inject into the simulator.
#pragma once

#include "Errors.h"

namespace nf::python {

void defineInjections(nb::module_ &core);

} // namespace nf::python
