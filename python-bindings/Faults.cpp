#include "Faults.h"

#include "normfuse/Runtime/Latch.h"
#include "normfuse/Simulator/Simulator.h"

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

void defineFaults(nb::module_ &core) {
  setWarningHandler(warnInPython);
  core.def("is_latched_off",
           [](const std::string &device) { return isLatchedOff(unwrap(Device::parse(device))); });

  using Kind = sim::Injection::Kind;
  nb::enum_<Kind>(core, "Injection")
      .value("CORRUPT", Kind::Corrupt)
      .value("REFUSE", Kind::Refuse)
      .value("LOSE_CONTEXT", Kind::LoseContext);
  core.def("inject", [](Kind kind, uint64_t launch, std::string tensor) {
    Device::sim().simulator()->inject({kind, launch, std::move(tensor)});
  });
  core.def("simulated_launches", [] { return Device::sim().simulator()->launches(); });
  core.def("reset_simulator", [] {
    Device::sim().simulator()->clearInjections();
    resetLatch(Device::sim());
  });
}

} // namespace nf::python
