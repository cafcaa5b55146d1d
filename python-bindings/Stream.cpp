#include "Stream.h"

#include "Reader.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cmath>

using namespace nb::literals;

namespace nf::python {
namespace {

/// Shorter calls keep the GIL, since winning it back can take longer than they do.
constexpr int64_t kElementsWorthReleasingGIL = 16 << 10;

struct Rule {
  Optimizer::Rule optimizer;
  Clamps clamps;
};

Activation activationOf(nb::handle name) {
  if (name.is_none())
    return Activation::None;
  for (auto [text, activation] : {std::pair("tanh", Activation::Tanh),
                                  {"sigmoid", Activation::Sigmoid},
                                  {"prelu", Activation::PReLU}})
    if (nb::isinstance<nb::str>(name) && PyUnicode_CompareWithASCIIString(name.ptr(), text) == 0)
      return activation;
  throw Error(std::string("activation must be None, 'tanh', 'sigmoid' or 'prelu', not ") +
              nb::repr(name).c_str());
}

double minDerivativeOf(nb::handle given) {
  if (double value = 0; nb::try_cast(given, value) && value >= 0 && std::isfinite(value))
    return value;
  throw Error(std::string("min_derivative must be a number that is at least 0 and finite, not ") +
              nb::repr(given).c_str());
}

/// Threads take turns, so that one can log or save a layer that another trains.
class Layer {
public:
  double minDerivative = StreamNorm::kMinDerivative;

  explicit Layer(StreamNorm norm) : norm_(std::move(norm)) {}

  Turn turn() {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock)
      withoutGIL([&] { lock.lock(); });
    return {std::move(lock), norm_};
  }

  nb::object forward(nb::handle input) {
    Reader reader;
    const TensorView x = readUnrecorded(reader, input, "x");
    auto [result, y] = reader.allocate(x);
    run(reader, x, [&] { return norm_.forward(x, y); });
    return std::move(result);
  }

  nb::object backward(nb::handle cotangent, nb::handle activationName, nb::handle floor) {
    const Activation activation = activationOf(activationName);
    const double least = floor.is_none() ? minDerivative : minDerivativeOf(floor);
    Reader reader;
    const TensorView dy = readUnrecorded(reader, cotangent, "dy");
    auto [result, dx] = reader.allocate(dy);
    run(reader, dy, [&] { return norm_.backward(dy, dx, activation, least); });
    return std::move(result);
  }

  /// Gives y, and the two tensors that backwardWith needs.
  nb::tuple forwardWith(nb::handle input, const nb::tuple &units, bool isFrozen) {
    constexpr auto kWrite = Library::Access::Write;
    Reader reader;
    const TensorView x = reader.read(input, "x");
    const StreamNorm::Units views{reader.read(units[0], "mean", kWrite),
                                  reader.read(units[1], "var", kWrite),
                                  reader.read(units[2], "seen", kWrite),
                                  reader.read(units[3], "gamma"), reader.read(units[4], "beta")};
    const auto y = reader.allocate(x), clean = reader.allocate(x), normalized = reader.allocate(x),
               scale = reader.allocate(x);
    run(reader, x, [&] {
      norm_.setFrozen(isFrozen);
      return norm_.forwardWith(views, x, y.second, {clean.second, normalized.second, scale.second});
    });
    for (size_t i = 0; i < 3 && !isFrozen; ++i)
      libraryOf(units[i])->markChanged(units[i]);
    return nb::make_tuple(y.first, normalized.first, scale.first);
  }

  nb::object backwardWith(nb::handle cotangent, nb::handle normalized, nb::handle scale,
                          nb::handle gammaSum, nb::handle betaSum) {
    Reader reader;
    const TensorView dy = reader.read(cotangent, "dy");
    const TensorView nx = reader.read(normalized, "a saved tensor");
    // With no activation, the saved x is not read.
    const StreamNorm::Saved saved{nx, nx, reader.read(scale, "a saved tensor")};
    const TensorView dgamma = reader.read(gammaSum, "dgamma", Library::Access::Write),
                     dbeta = reader.read(betaSum, "dbeta", Library::Access::Write);
    auto [result, dx] = reader.allocate(dy);
    run(reader, dy, [&] { return norm_.backwardWith(saved, dy, dx, dgamma, dbeta); });
    return std::move(result);
  }

private:
  static TensorView readUnrecorded(Reader &reader, nb::handle tensor, const char *name) {
    const TensorView view = reader.read(tensor, name);
    if (reader.library->needsGradient(tensor))
      throw Error(std::string(name) + " requires a gradient, but this layer does not join "
                                      "autograd; detach it, or use normfuse.torch.StreamNorm");
    return view;
  }

  void run(const Reader &reader, const TensorView &samples, auto call) {
    const Turn held = turn();
    const Device device = reader.device();
    const Stream stream = reader.stream();
    const bool mustWait = reader.place.card && !reader.library->followsStream();
    auto work = [&]() -> Status {
      NF_TRY(norm_.setTensorDevice(device));
      NF_TRY(norm_.setStream(stream));
      NF_TRY(call());
      return mustWait ? device.synchronize() : Status();
    };
    const bool isShort = !reader.place.card && samples.elementCount() < kElementsWorthReleasingGIL;
    check(isShort ? work() : withoutGIL(work));
  }

  StreamNorm norm_;
  std::recursive_mutex mutex_;
};

nb::tuple diagnosticsOf(Layer &layer) {
  const StreamNorm::Diagnostics found = unwrap(layer.turn()->diagnostics());
  auto spread = [](const StreamNorm::Spread &of) {
    return nb::make_tuple(of.min, of.mean, of.max, of.deviation);
  };
  return nb::make_tuple(spread(found.gamma), spread(found.beta), spread(found.var),
                        found.unitsAtFloor, found.healedInputs, found.healedState,
                        found.skippedUpdates, found.seen, found.steps, found.device);
}

} // namespace

Turn turnAt(nb::handle layer) { return nb::cast<Layer &>(layer).turn(); }

void defineStream(nb::module_ &core) {
  nb::class_<Rule>(core, "Rule")
      .def_static("sgd",
                  [](double lr, double momentum, bool nesterov, double maxStep, double maxWeight) {
                    return Rule{SGD{lr, momentum, nesterov}, {maxStep, maxWeight}};
                  })
      .def_static("adam", [](double lr, double beta1, double beta2, double eps, double maxStep,
                             double maxWeight) {
        return Rule{Adam{lr, beta1, beta2, eps}, {maxStep, maxWeight}};
      });

  nb::class_<Layer>(core, "StreamNorm")
      .def("__init__",
           [](Layer *self, int64_t width, int64_t window, const Rule &rule,
              const std::string &dtype, const std::string &device) {
             const std::optional<DType> type = parseDType(dtype);
             if (!type)
               throw Error("dtype must be f32 or f64, not " + dtype);
             new (self) Layer(unwrap(StreamNorm::create(
                 width, window,
                 {rule.optimizer, rule.clamps, *type, unwrap(Device::parse(device))})));
           })
      .def("__call__", &Layer::forward, "x"_a.none(),
           "Normalises a sample of (width,), or (T, width) for T samples in order.")
      .def("backward", &Layer::backward, "dy"_a.none(), "activation"_a = nb::none(),
           "min_derivative"_a = nb::none(),
           "Gives dx for the last call, and adds to the sums for gamma and beta.")
      .def(
          "zero_grad", [](Layer &layer) { check(layer.turn()->zeroGrad()); }, "Clears the sums.")
      .def(
          "reset_optimizer", [](Layer &layer) { check(layer.turn()->resetOptimizer()); },
          "Clears the moments and the step count.")
      .def_prop_rw(
          "frozen", [](Layer &layer) { return layer.turn()->isFrozen(); },
          [](Layer &layer, nb::handle value) {
            const bool isFrozen = static_cast<bool>(nb::bool_(value));
            layer.turn()->setFrozen(isFrozen);
          })
      .def_prop_rw(
          "min_derivative", [](Layer &layer) { return layer.minDerivative; },
          [](Layer &layer, nb::handle value) { layer.minDerivative = minDerivativeOf(value); },
          nb::for_setter(nb::arg().none()))
      .def_prop_ro("width", [](Layer &layer) { return layer.turn()->width(); })
      .def_prop_ro("window", [](Layer &layer) { return layer.turn()->window(); })
      .def_prop_ro("dtype", [](Layer &layer) { return std::string(nameOf(layer.turn()->dtype())); })
      .def_prop_ro("device", [](Layer &layer) { return layer.turn()->device().name(); })
      .def("_set_rule",
           [](Layer &layer, const Rule &rule) {
             check(layer.turn()->setOptimizer(rule.optimizer, rule.clamps));
           })
      .def("_step", [](Layer &layer, double scale) { check(layer.turn()->step(scale)); })
      .def("_diagnostics", diagnosticsOf)
      .def("_gradients",
           [](Layer &layer, nb::handle like) {
             return toPython(unwrap(layer.turn()->gradients()), like);
           })
      .def("_state_dict",
           [](Layer &layer, nb::handle like) {
             return toPython(unwrap(layer.turn()->stateDict()), like);
           })
      .def("_load_state_dict",
           [](Layer &layer, const nb::dict &state) {
             check(layer.turn()->loadStateDict(fromPython(state)));
           })
      .def("_blend", [](Layer &layer, const nb::dict &state,
                        double weight) { check(layer.turn()->blend(fromPython(state), weight)); })
      .def("_forward_with", &Layer::forwardWith, nb::arg().none(), nb::arg(), nb::arg())
      .def("_backward_with", &Layer::backwardWith);
}

} // namespace nf::python
