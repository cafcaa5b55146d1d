#include "Autograd.h"

#include "normfuse/Runtime/Scratch.h"

#include <algorithm>

namespace nf::python {
namespace {

/// Kept on the context, from the forward call to the backward ones.
struct Node {
  Record record;
  /// Empty, or for each saved tensor, itself if PyTorch cannot save it.
  std::vector<nb::object> foreign;
};

struct Names {
  nb::object needsInputGrad = interned("needs_input_grad"), toSave = interned("to_save"),
             savedTensors = interned("saved_tensors"), node = interned("node"),
             materializeGrads = interned("materialize_grads"),
             nonDifferentiable = interned("non_differentiable");
};

const Names &names() {
  static const auto *names = new Names;
  return *names;
}

void markConstantResults(nb::handle context, const Variant &variant, const nb::object &results) {
  const std::vector<bool> &isDifferentiable = variant.isResultDifferentiable;
  if (std::ranges::count(isDifferentiable, false) == 0)
    return;
  nb::list constant;
  for (size_t i = 0; i < isDifferentiable.size(); ++i)
    if (!isDifferentiable[i])
      constant.append(variant.returnsTuple ? results[i] : results);
  context.attr(names().nonDifferentiable) = nb::tuple(constant);
}

nb::object forward(nb::handle context, const Caller &kernel, const nb::args &arguments) {
  const auto needed = nb::cast<nb::tuple>(context.attr(names().needsInputGrad));
  ParameterSet gradients = 0;
  const std::vector<Parameter> &parameters = kernel.function().parameters();
  for (size_t i = 0; i < parameters.size() && i + 1 < needed.size(); ++i)
    if (itemsOf(needed)[i + 1].is(Py_True) && !parameters[i].isState)
      gradients |= only(i);
  for (size_t i = 0; i < std::min(parameters.size(), arguments.size()); ++i)
    if (parameters[i].isCache && !itemsOf(arguments)[i].is_none())
      throw Error(parameters[i].name +
                  " is a Cache, whose gradient PyTorch's autograd cannot carry "
                  "between steps; use nf.vjp, or call under torch.no_grad()");
  auto [results, saved, record] = kernel.forward(itemsOf(arguments), gradients);

  markConstantResults(context, record.plan->variant(), results);
  if (record.plan->outputs().size() > 1)
    context.attr(names().materializeGrads) = false;
  Node node{std::move(record)};
  Scratch<nb::handle> own(saved.size());
  for (size_t i = 0; nb::handle tensor : itemsOf(saved)) {
    if (libraryOf(tensor) == node.record.library) {
      own[i++] = tensor;
      continue;
    }
    node.foreign.resize(saved.size());
    node.foreign[i++] = nb::borrow(tensor);
  }
  context.attr(names().toSave) = node.foreign.empty() ? saved : tupleOf<nb::handle>(own);
  context.attr(names().node) = nb::cast(std::move(node));
  return results;
}

nb::tuple backward(nb::handle context, const nb::args &cotangents) {
  const nb::object held = context.attr(names().node);
  const auto &[record, foreign] = nb::cast<const Node &>(held);
  // Raising later, as once_differentiable does, would miss a gradient penalty's constant cotangent.
  if (record.library->isRecording())
    throw Error("a normfuse kernel has no second derivative; leave out create_graph=True");

  const auto own = nb::cast<nb::tuple>(context.attr(names().savedTensors));
  Scratch<nb::handle> saved(own.size());
  for (size_t i = 0; i < own.size(); ++i)
    saved[i] = i < foreign.size() && foreign[i].is_valid() ? foreign[i] : itemsOf(own)[i];

  // The first input is the kernel.
  Scratch<nb::object> gradients(1 + record.function->parameters().size());
  record.backward(saved, itemsOf(cotangents), {}, gradients.subspan(1));
  return tupleOf<nb::object>(gradients);
}

} // namespace

void defineAutograd(nb::module_ &core) {
  [[maybe_unused]] nb::class_<Node> opaque(core, "Node");
  core.def("autograd_forward", forward);
  core.def("autograd_backward", backward);
  core.attr("autograd_backward_method") =
      checked(PyInstanceMethod_New(nb::object(core.attr("autograd_backward")).ptr()));
}

} // namespace nf::python
