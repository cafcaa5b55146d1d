#include "Reference.h"

#include "Caller.h"

#include "normfuse/Compiler/Module.h"
#include "normfuse/Compiler/Reference.h"

#include <nanobind/stl/vector.h>

namespace nf::python {
namespace {

/// Each tensor as its shape and the bytes of its doubles.
nb::list listOf(const std::vector<ReferenceTensor> &tensors) {
  nb::list list;
  for (const auto &tensor : tensors)
    list.append(nb::make_tuple(
        tensor.shape, nb::bytes(tensor.values.data(), tensor.values.size() * sizeof(double))));
  return list;
}

nb::tuple interpretCall(const Module &module, const Caller &caller, const nb::tuple &arguments,
                        const nb::tuple &cotangentObjects, ParameterSet wanted) {
  std::vector<Borrowed> borrowed(cotangentObjects.size());
  std::vector<Argument> cotangents(borrowed.size());
  for (size_t i = 0; nb::handle object : cotangentObjects) {
    if (const Library *library = libraryOf(object)) {
      check(library->borrow(object, Library::Access::Read, borrowed[i]));
      if (borrowed[i].place.card)
        throw Error("the interpreter cannot read a cotangent on a card");
      cotangents[i] = borrowed[i].view;
    }
    ++i;
  }
  ReferenceValues values;
  caller.lend(itemsOf(arguments), [&](std::span<const Argument> given, const Device &device) {
    if (!device.usesHostMemory())
      throw Error("the interpreter cannot read an argument on a card");
    values = unwrap(
        evaluateReference(module.source(), caller.function().name(), given, cotangents, wanted));
  });
  return nb::make_tuple(listOf(values.results), listOf(values.gradients));
}

} // namespace

void defineReference(nb::module_ &core) { core.def("interpret", interpretCall); }

} // namespace nf::python
