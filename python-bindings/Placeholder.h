// A tensor's type, sizes and strides with no memory, as a tracing framework has them.
#pragma once

#include "Library.h"

namespace nf::python {

struct Placeholder {
  TensorView view;
  Place place;
  const Library *library;

  static const Placeholder *of(nb::handle object) {
    return nb::isinstance<Placeholder>(object) ? nb::inst_ptr<Placeholder>(object) : nullptr;
  }
};

} // namespace nf::python
