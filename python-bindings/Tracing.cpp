#include "Tracing.h"

#include "Caller.h"
#include "Placeholder.h"

#include "normfuse/Compiler/Module.h"
#include "normfuse/Runtime/Binding.h"
#include "normfuse/Support/TapeOptions.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nf::python {
namespace {

/// Writes sizes as Python expressions over `s0`, `s1` and so on, so no user's name is in them.
class Formulas {
public:
  std::string of(const Size &size) {
    auto renamed = [&](const std::string &name) {
      return Size::symbol("s" +
                          std::to_string(numbers_.emplace(name, numbers_.size()).first->second));
    };
    return size.substitute(renamed).str();
  }
  std::vector<std::string> of(const std::vector<Size> &sizes) {
    std::vector<std::string> texts;
    texts.reserve(sizes.size());
    for (const Size &size : sizes)
      texts.push_back(of(size));
    return texts;
  }

private:
  std::map<std::string, size_t> numbers_;
};

/// The sizes whose values the source reads, and on which its results' shapes may therefore turn.
Result<SymbolValues> sizesReadBy(const Source &source, const Plan &plan) {
  SizeSolver solver;
  for (const Operand &operand : plan.variant().program.operands) {
    if (operand.role != Operand::Role::Parameter)
      continue;
    const Argument &argument = plan.arguments()[operand.index];
    for (int axis = 0; axis < std::ssize(operand.sizes); ++axis)
      solver.add(operand.label, axis, operand.sizes[axis], argument.tensor.sizes[axis]);
    if (operand.isPosition)
      NF_TRY(solver.addPosition(operand.name, argument.integer));
  }
  NF_ASSIGN(sizes, solver.solve());
  NF_ASSIGN(interface, describe(source, plan.variant().signature, sizes));
  return std::move(interface.fixedSizes);
}

/// The fields of normfuse._ops.shapes.Outline.
nb::dict outline(const Module &module, const Record &record) {
  const Plan &plan = *record.plan;
  const Variant &variant = plan.variant();
  Formulas formulas;
  nb::dict declared, orders;
  nb::list results, tape, fixed;
  for (const Operand &operand : variant.program.operands) {
    if (operand.isPosition) {
      declared[nb::int_(operand.index)] = formulas.of(std::vector{Size::symbol(operand.name)});
    } else if (operand.role == Operand::Role::Parameter && !operand.isScalar) {
      declared[nb::int_(operand.index)] = formulas.of(operand.sizes);
      orders[nb::int_(operand.index)] = plan.arguments()[operand.index].tensor.form().layout.order;
    } else if (operand.role == Operand::Role::Result) {
      results.append(nb::make_tuple(static_cast<int>(operand.dtype), formulas.of(operand.sizes),
                                    formulas.of(operand.strides)));
    } else if (operand.role == Operand::Role::Tape) {
      tape.append(formulas.of(product(operand.sizes) * byteWidth(operand.dtype)));
    }
  }
  for (const auto &[name, value] : unwrap(sizesReadBy(module.source(), plan)))
    fixed.append(formulas.of(Size::symbol(name)));

  nb::dict fields;
  fields["declared"] = declared;
  fields["orders"] = orders;
  fields["results"] = results;
  fields["tape"] = tape;
  fields["fixed"] = fixed;
  fields["tape_bytes"] = plan.tapeBytes();
  fields["tape_alignment"] = kTapeEntryAlignment;
  fields["kept"] = record.keptTensors();
  fields["updated"] = plan.updatedArguments();
  fields["returns_tuple"] = variant.returnsTuple;
  return fields;
}

/// The word that its annotation starts with.
const char *kindOf(const Parameter &parameter) {
  // In the order of Parameter::Kind.
  static constexpr const char *kWords[] = {"Tensor", "float", "int", "bool", "Seed", "Index"};
  if (parameter.isState)
    return parameter.isCache ? "Cache" : "State";
  if (parameter.isMask || parameter.isInteger)
    return parameter.isMask ? "Bool" : "Int";
  return kWords[static_cast<int>(parameter.kind)];
}

} // namespace

void defineTracing(nb::module_ &core) {
  nb::class_<Placeholder>(core, "Placeholder", nb::is_final())
      .def(
          "__init__",
          [](Placeholder *self, nb::handle like, int dtype, const std::vector<int64_t> &sizes,
             const std::vector<int64_t> &strides, std::optional<int> card) {
            const Library *library = libraryOf(like);
            if (!library || dtype < 0 || dtype > static_cast<int>(DType::I64))
              throw Error("a placeholder needs a tensor of its library, and a known type");
            TensorView view(static_cast<void *>(nullptr), static_cast<DType>(dtype), sizes,
                            strides);
            new (self) Placeholder{view, Place{card}, library};
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  core.def("prepare", [](const Caller &kernel, const nb::tuple &arguments, ParameterSet gradients) {
    return kernel.prepare(itemsOf(arguments), gradients);
  });
  core.def("parameter_kinds", [](const Caller &kernel) {
    nb::list kinds;
    for (const Parameter &parameter : kernel.function().parameters())
      kinds.append(kindOf(parameter));
    return kinds;
  });
  core.def("outline", outline);
  core.def("forward_onto",
           [](const Caller &kernel, const nb::tuple &arguments, ParameterSet gradients,
              nb::handle tape) { return kernel.forwardOnto(itemsOf(arguments), gradients, tape); });
  // A tracer reads the class's __call__, while Python itself goes through the slot.
  core.def("keep_native_call", [](nb::type_object kind) {
    auto slotOf = [](nb::handle type) -> ternaryfunc & {
      return reinterpret_cast<PyTypeObject *>(type.ptr())->tp_call;
    };
    if (!PyType_IsSubtype(reinterpret_cast<PyTypeObject *>(kind.ptr()),
                          reinterpret_cast<PyTypeObject *>(nb::type<Caller>().ptr())))
      throw Error("only a kernel's class has a native call");
    slotOf(kind) = slotOf(nb::type<Caller>());
  });
}

} // namespace nf::python
