// Lets Ctrl-C end a compilation.
#pragma once

#include "Errors.h"

#include "normfuse/Support/Interruption.h"

namespace nf::python {

/// While it lives on the main thread, SIGINT also interrupts that thread's compilations. Python's
/// own handlers cannot run meanwhile: they could call a kernel whose lock the compilation holds.
class InterruptWatch {
public:
  InterruptWatch();
  InterruptWatch(const InterruptWatch &) = delete;
  InterruptWatch &operator=(const InterruptWatch &) = delete;
  ~InterruptWatch();

private:
  std::optional<Interruption> interruption_;
};

/// As withoutGIL, for work that may compile and that gives a Result.
template <typename Work>
auto interruptibly(Work work) {
  {
    const InterruptWatch watch;
    if (auto result = withoutGIL(work); result || Interruption::check())
      return result;
  }
  if (PyErr_CheckSignals() != 0)
    throw nb::python_error();
  // The program's handler chose to go on.
  return withoutGIL(work);
}

} // namespace nf::python
