#include "Reader.h"

#include "normfuse/Runtime/Tape.h"

#include <nanobind/stl/string.h>

namespace nf::python {

nb::object copyLike(const TensorView &host, nb::handle like) {
  Reader reader;
  reader.read(like, "a tensor");
  auto [tensor, view] = reader.allocate(host);
  check(Tape(reader.device()).write(view, host, reader.stream()));
  check(reader.device().synchronize(reader.stream()));
  return std::move(tensor);
}

nb::dict toPython(const StateDict &state, nb::handle like) {
  nb::dict tensors;
  for (const auto &[name, tensor] : state)
    tensors[name.c_str()] = copyLike(tensor, like);
  return tensors;
}

StateDict fromPython(const nb::dict &tensors) {
  StateDict state;
  for (auto [key, tensor] : tensors) {
    const auto name = nb::cast<std::string>(key);
    Reader reader;
    const TensorView view = reader.read(tensor, "the state's " + name);
    state[name] = unwrap(Tensor::download(reader.device(), view, reader.stream()));
  }
  return state;
}

} // namespace nf::python
