// The f64 interpreter, for the tests that hold kernels to it.
#pragma once

#include <nanobind/nanobind.h>

namespace nf::python {

void defineReference(nanobind::module_ &core);

} // namespace nf::python
