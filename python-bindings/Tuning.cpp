#include "Tuning.h"

#include "Caller.h"

#include "normfuse/Compiler/Module.h"
#include "normfuse/Compiler/Tuning.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace nf::python {
namespace {

/// `show` is given each step's text and the seconds spent. What it raises ends the search.
std::vector<TunedPass> tune(const Module &module, const Caller &caller, const nb::tuple &arguments,
                            double seconds, std::vector<std::string> gradients,
                            const nb::callable &show) {
  std::optional<nb::python_error> raised;
  TuningOptions options{seconds, !gradients.empty(), std::move(gradients)};
  options.progress = [&](const TuningStep &step, double spent) {
    nb::gil_scoped_acquire acquired;
    try {
      show(step.str(), spent); // Being Python code, it also notices Ctrl-C.
    } catch (nb::python_error &error) {
      raised.emplace(std::move(error));
    }
    return !raised;
  };
  std::vector<TunedPass> passes;
  caller.lend(itemsOf(arguments), [&](std::span<const Argument> values, const Device &device) {
    auto found =
        withoutGIL([&] { return module.tune(caller.function().name(), values, device, options); });
    if (raised)
      throw std::move(*raised);
    passes = unwrap(std::move(found));
  });
  return passes;
}

} // namespace

void defineTuning(nb::module_ &core) {
  nb::class_<TunedPass>(core, "TunedPass", "What tuning found for one program of a call.")
      .def_prop_ro("program", [](const TunedPass &pass) { return tunedProgramName(pass.program); })
      .def_ro("schedule", &TunedPass::schedule)
      .def_ro("default_seconds", &TunedPass::defaultSeconds)
      .def_ro("seconds", &TunedPass::seconds)
      .def_ro("timed", &TunedPass::timed)
      .def_ro("skipped", &TunedPass::skipped)
      .def_ro("ran_out_of_time", &TunedPass::ranOutOfTime)
      .def_ro("sizes", &TunedPass::sizes)
      .def("__repr__", [](const TunedPass &pass) {
        return nb::str("<{}: {}, {:.2f}x>")
            .format(tunedProgramName(pass.program), scheduleText(pass.schedule),
                    pass.defaultSeconds / pass.seconds);
      });
  core.def("tune", tune);
  core.def("forget_tuning", [](const Module &module, const std::string &name) {
    return unwrap(module.forgetTuning(name));
  });
}

} // namespace nf::python
