#include "Injections.h"

#include "normfuse/Runtime/Latch.h"
#include "normfuse/Simulator/Simulator.h"

#include <nanobind/stl/string.h>

namespace nf::python {

void defineInjections(nb::module_ &core) {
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
