// normfuse._core: the classes and functions under the Python package.
#include "Autograd.h"
#include "Checkpoints.h"
#include "ConstantTensor.h"
#include "Injections.h"
#include "Latch.h"
#include "Reference.h"
#include "Stream.h"
#include "Tracing.h"
#include "Tuning.h"

#include "normfuse/Compiler/Cache.h"
#include "normfuse/Runtime/Scratch.h"
#include "normfuse/normfuse.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

using namespace nf;
using namespace nf::python;

namespace {

nb::handle errorType;

/// A source's own bytes are quoted in messages, and need not be valid UTF-8.
nb::str decode(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

void setError(const Error &error) { PyErr_SetObject(errorType.ptr(), decode(error.what()).ptr()); }

std::string stringOf(const nb::bytes &bytes) { return {bytes.c_str(), bytes.size()}; }

/// A slot of its own spares each call a method lookup and a copy of its arguments.
PyObject *callKernel(PyObject *self, PyObject *positional, PyObject *keywords) {
  try {
    if (!nb::inst_ready(self))
      throw Error("this kernel was never initialised");
    return nb::inst_ptr<Caller>(self)->call(self, positional, keywords).release().ptr();
  } catch (nb::python_error &error) {
    error.restore();
  } catch (const Error &error) {
    setError(error);
  } catch (const std::bad_alloc &) {
    PyErr_NoMemory();
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

void defineModule(nb::module_ &core) {
  nb::class_<Module>(core, "Module")
      .def_static("parse",
                  [](const nb::bytes &text, const nb::bytes &fileName, int firstLine) {
                    return unwrap(Module::parse(stringOf(text), stringOf(fileName), firstLine));
                  })
      .def("tuned", [](const Module &module,
                       SymbolValues schedule) { return module.tuned(std::move(schedule)); })
      .def("for_cpu",
           [](const Module &module, const std::string &cpu) { return module.tuned({}, cpu); })
      .def("with_tf32", [](const Module &module) { return module.withPrecision(Precision::TF32); })
      .def(
          "with_tape",
          [](const Module &module, std::vector<std::string> pinned,
             std::vector<std::string> recomputed, std::optional<int64_t> budget) {
            return module.withTape({std::move(pinned), std::move(recomputed), budget});
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("guarded", &Module::guarded)
      .def("docstrings",
           [](const Module &module) {
             nb::dict docstrings;
             for (const FunctionDeclaration &function : module.source().functions())
               docstrings[decode(function.name)] = decode(function.docstring);
             return docstrings;
           })
      .def("require", [](const Module &module, const std::string &name) {
        check(module.function(name).status());
      });
}

void defineKernel(nb::module_ &core) {
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void *>(callKernel)}, {}};
  nb::class_<Caller>(core, "Kernel", nb::type_slots(slots))
      .def(
          "__init__",
          [](Caller *self, const Module &module, const std::string &name,
             const std::optional<std::string> &device) {
            new (self) Caller(unwrap(module.function(name)), device);
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("_parameters",
           [](const Caller &caller, nb::handle noDefault) {
             nb::list parameters;
             for (size_t i = 0; const Parameter &parameter : caller.function().parameters()) {
               nb::handle value = caller.binder().defaults()[i++];
               parameters.append(nb::make_tuple(decode(parameter.name),
                                                decode(parameter.annotation),
                                                value.is_valid() ? value : noDefault));
             }
             return parameters;
           })
      .def("_bind", &Caller::bind)
      .def("_differentiable",
           [](const Caller &caller, const nb::tuple &arguments) {
             return caller.differentiable(itemsOf(arguments));
           })
      .def("_forward",
           [](const Caller &caller, const nb::tuple &arguments, ParameterSet gradients) {
             auto [results, saved, record] = caller.forward(itemsOf(arguments), gradients);
             return nb::make_tuple(results, saved, std::move(record));
           })
      .def("_explain",
           [](const Caller &caller, const nb::tuple &arguments, ParameterSet gradients) {
             return caller.explain(itemsOf(arguments), gradients);
           });
}

void defineConstant(nb::module_ &core) {
  core.def(
      "is_tensor", [](nb::handle object) { return libraryOf(object) != nullptr; },
      nb::arg().none());
  nb::class_<ConstantTensor>(core, "Constant", nb::is_final())
      .def(nb::init<nb::object>())
      .def_prop_ro("packed_bytes", &ConstantTensor::packedBytes)
      .def("__deepcopy__", [](nb::handle self, nb::handle) { return nb::borrow(self); })
      .def("__reduce__", [](const ConstantTensor &constant) {
        return nb::make_tuple(nb::module_::import_("normfuse").attr("constant"),
                              nb::make_tuple(constant.tensor()));
      });
}

void defineRecord(nb::module_ &core) {
  nb::class_<Record>(core, "Record")
      .def("backward",
           [](const Record &record, const nb::tuple &saved, const nb::tuple &cotangents,
              const nb::tuple &into) {
             Scratch<nb::object> found(record.function->parameters().size());
             record.backward(itemsOf(saved), itemsOf(cotangents), itemsOf(into), found);
             return tupleOf<nb::object>(found);
           })
      .def("pinned", [](const Record &record, const nb::tuple &saved,
                        const std::string &name) { return record.pinned(itemsOf(saved), name); })
      .def_prop_ro("has_tape", [](const Record &record) { return record.plan->tapeBytes() != 0; })
      .def_prop_ro("caches",
                   [](const Record &record) {
                     std::vector<size_t> positions;
                     for (const Plan::Append &append : record.plan->appends())
                       positions.push_back(append.parameter);
                     return positions;
                   })
      .def_prop_ro("constant_results",
                   [](const Record &record) {
                     nb::list positions;
                     for (const Plan::Output &result : record.plan->outputs())
                       if (!record.plan->variant().isResultDifferentiable[result.index])
                         positions.append(result.index);
                     return positions;
                   })
      .def_prop_ro("result_names", [](const Record &record) {
        nb::list names;
        for (const Plan::Output &result : record.plan->outputs())
          names.append(decode(result.label));
        return names;
      });
}

void defineExplanation(nb::module_ &core) {
  auto figure = []<typename T>(Size T::*member) {
    return [member](const T &owner) { return (owner.*member).constant(); };
  };
  using Launch = Explanation::Kernel;
  nb::class_<Launch>(core, "Launch")
      .def_ro("name", &Launch::name)
      .def_ro("is_backward", &Launch::isBackward)
      .def_ro("lines", &Launch::lines)
      .def_ro("schedule", &Launch::schedule)
      .def_prop_ro("bytes_moved", figure(&Launch::bytesMoved))
      .def_prop_ro("flops", figure(&Launch::flops));
  using Entry = Explanation::TapeEntry;
  nb::class_<Entry>(core, "TapeEntry")
      .def_ro("label", &Entry::label)
      .def_prop_ro("dtype", [](const Entry &entry) { return decode(nameOf(entry.dtype)); })
      .def_prop_ro("bytes", figure(&Entry::bytes));

  auto text = [](const Explanation &explanation) { return decode(explanation.str()); };
  nb::class_<Explanation>(core, "Explanation", "What a call would do, forward and backward.")
      .def_ro("forward_kernels", &Explanation::forwardKernels)
      .def_ro("backward_kernels", &Explanation::backwardKernels)
      .def_prop_ro("tape_bytes", figure(&Explanation::tapeBytes))
      .def_prop_ro("workspace_bytes", figure(&Explanation::workspaceBytes))
      .def_prop_ro("bytes_moved", figure(&Explanation::bytesMoved))
      .def_prop_ro("flops", figure(&Explanation::flops))
      .def_ro("kernels", &Explanation::kernels)
      .def_ro("tape", &Explanation::tape)
      .def_prop_ro("remarks",
                   [](const Explanation &explanation) {
                     nb::list remarks;
                     for (const std::string &remark : explanation.remarks)
                       remarks.append(decode(remark));
                     return remarks;
                   })
      .def(
          "dot", [](const Explanation &explanation) { return decode(explanation.dot()); },
          "The plan as text for Graphviz.")
      .def_ro("forward_ptx", &Explanation::forwardPTX)
      .def_ro("backward_ptx", &Explanation::backwardPTX)
      .def("__str__", text)
      .def("__repr__", text);
}

} // namespace

NB_MODULE(_core, core) {
  // Libraries, and with them PyTorch's classes, are kept until the process ends.
  nb::set_leak_warnings(false);
  errorType = PyErr_NewExceptionWithDoc(
      "normfuse.Error", "Something is wrong with a source, an argument or a device.",
      PyExc_RuntimeError, nullptr);
  core.attr("Error") = errorType;
  nb::register_exception_translator([](const std::exception_ptr &thrown, void *) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error &error) {
      setError(error);
    }
  });

  defineModule(core);
  defineKernel(core);
  defineConstant(core);
  defineRecord(core);
  defineAutograd(core);
  defineExplanation(core);
  defineLatch(core);
  defineInjections(core);
  defineReference(core);
  defineStream(core);
  defineCheckpoints(core);
  defineTracing(core);
  defineTuning(core);
  core.attr("VERSION") = NORMFUSE_VERSION;
  core.attr("MAX_THREADS") = kMaxThreads;
  core.def("require_device_name", [](const std::string &name) { unwrap(Device::parse(name)); });
  core.def("set_num_threads", setThreadCount);
  core.def("stats", [] {
    Stats now = stats();
    return nb::make_tuple(now.compilations, now.compileSeconds);
  });
  core.def("cache_info", [] {
    const CacheOptions options = cacheOptions();
    const CacheStats now = cacheStats();
    return nb::make_tuple(nb::bytes(options.folder.data(), options.folder.size()),
                          options.limitBytes, now.hits, now.writes);
  });
}
