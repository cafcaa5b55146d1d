#include "Latch.h"

#include "normfuse/Runtime/Latch.h"

#include <nanobind/stl/string.h>

namespace nf::python {
namespace {

void warnInPython(const std::string &message) {
  nb::gil_scoped_acquire acquired;
  // A filter may make it an exception, but the work that it tells of must be finished.
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", message.c_str()) != 0)
    PyErr_WriteUnraisable(nullptr);
}

} // namespace

void defineLatch(nb::module_ &core) {
  setWarningHandler(warnInPython);
  core.def("is_latched_off",
           [](const std::string &device) { return isLatchedOff(unwrap(Device::parse(device))); });
}

} // namespace nf::python
