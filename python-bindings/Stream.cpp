#include "Stream.h"

#include "Library.h"

#include "normfuse/Layers/StreamNorm.h"
#include "normfuse/Runtime/Tape.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <mutex>

using namespace nb::literals;

namespace nf::python {
namespace {

/// Shorter calls keep the GIL, since winning it back can take longer than they do.
constexpr int64_t kElementsWorthReleasingGIL = 16 << 10;

struct Rule {
  Optimizer::Rule optimizer;
  Clamps clamps;
};

/// Reads tensors in place. Their memory is valid for as long as this and they live.
class Reader {
public:
  /// Those of the first tensor. All must be in one place.
  const Library *library = nullptr;
  Place place;

  TensorView read(nb::handle tensor, std::string_view name,
                  Library::Access access = Library::Access::Read) {
    auto refuse = [&](const std::string &why) { return Error(std::string(name) + " " + why); };
    const Library *own = libraryOf(tensor);
    if (!own)
      throw refuse("must be a plain tensor, not " + typeNameOf(tensor));
    Borrowed &borrowed = library ? others_.emplace_back() : first_;
    if (Status status = own->borrow(tensor, access, borrowed); !status)
      throw refuse(status.message());
    if (!library) {
      library = own;
      place = borrowed.place;
    }
    if (borrowed.place != place)
      throw refuse("is on " + borrowed.place.name() + ", but the first tensor is on " +
                   place.name());
    if (own != library && place.card)
      throw refuse(kOfAnotherLibrary);
    return borrowed.view;
  }

  Device device() const {
    return place.card ? Device::cuda(*place.card) : library ? library->cpu() : Device::cpu();
  }
  Stream stream() const { return place.card ? library->currentStream(*place.card) : nullptr; }

  /// A new row-major tensor beside the first.
  std::pair<nb::object, TensorView> allocate(const TensorView &like) const {
    TensorView view(static_cast<void *>(nullptr), like.dtype, like.shape());
    Allocation made = library->allocate(view, place);
    view.data = made.data;
    return {std::move(made.tensor), view};
  }

private:
  Borrowed first_;
  std::vector<Borrowed> others_;
};

/// A copy of host memory, in the library and the place of `like`.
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

  /// Recursive, as the handler of a warning may look at the layer.
  struct Turn {
    std::unique_lock<std::recursive_mutex> lock;
    StreamNorm &norm;
    StreamNorm *operator->() const { return &norm; }
  };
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

/// What goes into or comes out of one checkpoint.
struct Parts {
  std::vector<Layer::Turn> turns;
  std::vector<NamedLayer> layers;
  Reader reader;
  std::vector<io::NamedView> tensors;

  Parts(const nb::dict &namedLayers, const nb::dict &namedTensors, Library::Access access) {
    // Always locked in one order, so that two checkpoints cannot wait for each other.
    std::multimap<Layer *, std::string> ordered;
    for (auto [name, layer] : namedLayers)
      ordered.emplace(&nb::cast<Layer &>(layer), nb::cast<std::string>(name));
    for (const auto &[layer, name] : ordered)
      layers.push_back({name, turns.emplace_back(layer->turn()).norm});
    for (auto [key, tensor] : namedTensors) {
      const auto name = nb::cast<std::string>(key);
      tensors.push_back({name, reader.read(tensor, name, access)});
    }
  }
};

std::string pathOf(const nb::bytes &bytes) {
  std::string path(bytes.c_str(), bytes.size());
  if (path.find('\0') != std::string::npos)
    throw Error("a path cannot hold a null character");
  return path;
}

nb::tuple diagnosticsOf(Layer &layer) {
  const StreamNorm::Diagnostics found = unwrap(layer.turn()->diagnostics());
  auto spread = [](const StreamNorm::Spread &of) {
    return nb::make_tuple(of.min, of.mean, of.max, of.deviation);
  };
  return nb::make_tuple(spread(found.gamma), spread(found.beta), spread(found.var),
                        found.unitsAtFloor, found.healedInputs, found.healedState,
                        found.skippedUpdates, found.seen, found.steps, found.device);
}

void defineLayer(nb::module_ &core) {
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

void defineCheckpoints(nb::module_ &core) {
  using File = io::Safetensors;
  nb::class_<File>(core, "Checkpoint")
      .def("__init__",
           [](File *self, const nb::bytes &path) {
             new (self) File(unwrap(File::open(pathOf(path))));
           })
      .def("names", &File::names)
      .def("read", [](const File &file, const std::string &name,
                      nb::handle like) { return copyLike(unwrap(file.tensor(name)).view, like); })
      .def("restore", [](const File &file, const nb::dict &layers, const nb::dict &tensors) {
        const Parts parts(layers, tensors, Library::Access::Write);
        check(loadCheckpoint(file, parts.layers, parts.tensors, parts.reader.device(),
                             parts.reader.stream()));
        for (nb::handle tensor : tensors.values())
          libraryOf(tensor)->markChanged(tensor);
      });
  core.def("read_state_dict", [](const nb::bytes &path, const std::string &name, nb::handle like) {
    return toPython(unwrap(readStateDict(pathOf(path), name)), like);
  });
  core.def("save_checkpoint", [](const nb::bytes &name, const nb::dict &layers,
                                 const nb::dict &tensors, const nb::dict &onHost) {
    const Parts parts(layers, tensors, Library::Access::Read),
        extras({}, onHost, Library::Access::Read);
    const std::string path = pathOf(name);
    const Device device = parts.reader.device();
    const Stream stream = parts.reader.stream();
    check(withoutGIL([&] {
      return saveCheckpoint(path, parts.layers, parts.tensors, device, extras.tensors, stream);
    }));
  });
}

} // namespace

void defineStream(nb::module_ &core) {
  defineLayer(core);
  defineCheckpoints(core);
}

} // namespace nf::python
