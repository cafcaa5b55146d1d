// Python's tensors as views and copies, for the layers and their checkpoints.
#pragma once

#include "Library.h"

#include "normfuse/Layers/StreamNorm.h"

namespace nf::python {

/// Reads tensors in place. Their memory is valid for as long as this and they live.
class Reader : public Home {
public:
  TensorView read(nb::handle tensor, std::string_view name,
                  Library::Access access = Library::Access::Read) {
    auto refuse = [&](const std::string &why) { return Error(std::string(name) + " " + why); };
    const Library *own = libraryOf(tensor);
    if (!own)
      throw refuse("must be a plain tensor, not " + typeNameOf(tensor));
    Borrowed &borrowed = library ? others_.emplace_back() : first_;
    if (Status status = own->borrow(tensor, access, borrowed); !status)
      throw refuse(status.message());
    if (Status status = admit(own, borrowed.place); !status)
      throw refuse(status.message());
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
nb::object copyLike(const TensorView &host, nb::handle like);
nb::dict toPython(const StateDict &state, nb::handle like);
StateDict fromPython(const nb::dict &tensors);

} // namespace nf::python
