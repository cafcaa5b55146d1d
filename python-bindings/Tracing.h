// What a framework that traces calls needs to know of one without running it.
#pragma once

#include "Errors.h"

namespace nf::python {

void defineTracing(nb::module_ &core);

} // namespace nf::python
