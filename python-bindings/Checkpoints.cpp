#include "Checkpoints.h"

#include "Reader.h"
#include "Stream.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nf::python {
namespace {

/// What goes into or comes out of one checkpoint.
struct Parts {
  std::vector<Turn> turns;
  std::vector<NamedLayer> layers;
  Reader reader;
  std::vector<io::NamedView> tensors;

  Parts(const nb::dict &namedLayers, const nb::dict &namedTensors, Library::Access access) {
    // Always locked in one order, so that two checkpoints cannot wait for each other.
    std::multimap<PyObject *, std::string> ordered;
    for (auto [name, layer] : namedLayers)
      ordered.emplace(layer.ptr(), nb::cast<std::string>(name));
    for (const auto &[layer, name] : ordered)
      layers.push_back({name, turns.emplace_back(turnAt(layer)).norm});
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

} // namespace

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

} // namespace nf::python
