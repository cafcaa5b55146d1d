// Tuning, for Kernel.tune.
#pragma once

#include <nanobind/nanobind.h>

namespace nf::python {

void defineTuning(nanobind::module_ &core);

} // namespace nf::python
