// What normfuse needs of a tensor library: to read its tensors in place, and to make new ones.
#pragma once

#include "Objects.h"

#include "normfuse/Runtime/Device.h"

#include <nanobind/ndarray.h>

namespace nf::python {

/// The memory that a tensor is in.
struct Place {
  std::optional<int> card; ///< Nothing for the host.

  std::string name() const { return card ? "cuda:" + std::to_string(*card) : "cpu"; }
  bool operator==(const Place &) const = default;
};

struct Borrowed {
  TensorView view;
  Place place;
  /// Keeps the memory valid, where the tensor itself is not enough.
  nb::ndarray<nb::ro> keeper;
  /// What was read instead, if the tensor's memory does not hold its values.
  nb::object copy;
};

struct Allocation {
  nb::object tensor;
  void *data = nullptr;
};

class Library {
public:
  enum class Access : uint8_t { Read, Write };

  virtual ~Library() = default;
  /// A failure's message is what follows the tensor's name in a sentence.
  virtual Status borrow(nb::handle tensor, Access access, Borrowed &borrowed) const = 0;
  /// Uninitialised, at a multiple of kAlignment.
  virtual Allocation allocate(const TensorView &like, Place place) const = 0;
  /// A copy with the strides of `like`, for a saved tensor that came back with others.
  virtual nb::object restride(nb::handle tensor, const TensorView &like) const {
    return nb::borrow(tensor);
  }
  /// A copy in f32 of a cotangent that arrived in an 8-bit type, if the library leaves no choice.
  virtual nb::object widen(nb::handle tensor) const { return nb::borrow(tensor); }
  virtual void markChanged(nb::handle tensor) const {}
  /// Lets a pullback tell an append, which spares the earlier rows, from other changes.
  virtual void countAppend(nb::handle cache) const {}

  /// The CPU, with the threads that the library itself uses.
  virtual Device cpu() const { return Device::cpu(); }
  virtual Stream currentStream(int card) const { return nullptr; }
  /// Whether the library's later work waits for what is queued on currentStream.
  virtual bool followsStream() const { return false; }

  /// Whether the library is recording gradients at present.
  virtual bool isRecording() const { return false; }
  virtual bool needsGradient(nb::handle tensor) const { return false; }
  /// Makes the call if the library must see it, as autograd does; otherwise gives an invalid
  /// object. `tensors` are those of the arguments that are the library's own.
  virtual nb::object record(nb::handle kernel, Objects arguments, Objects tensors) const {
    return {};
  }
};

/// The library and the place that the tensors of one call share.
struct Home {
  /// Until one is given, the first tensor that is admitted sets both.
  const Library *library = nullptr;
  Place place;

  /// A failure's message is what follows the tensor's name in a sentence.
  Status admit(const Library *own, Place where) {
    if (!library) {
      library = own;
      place = where;
    }
    if (where != place)
      return invalidArgument("is on " + where.name() + ", but the first tensor is on " +
                             place.name());
    if (own != library && place.card)
      return invalidArgument("is of another library than the first tensor, so on a card nothing "
                             "would order their streams");
    return {};
  }
};

/// Both take the object of normfuse._libraries that describes the library.
std::unique_ptr<Library> makeArrayLibrary(nb::handle adapter);
std::unique_ptr<Library> makeTorchLibrary(nb::handle adapter);

/// Null if `object` is no tensor. A library is never destroyed.
const Library *libraryOf(nb::handle object);

/// Fills in the view and the place from DLPack's description.
Status describeTensor(const nb::dlpack::dltensor &tensor, Borrowed &borrowed);
/// The same, through `__dlpack__`, the buffer protocol or a capsule. Nothing if none works.
std::optional<nb::dlpack::dltensor> exportTensor(nb::handle tensor, Library::Access access,
                                                 Borrowed &borrowed);
nb::dlpack::dtype dlpackTypeOf(DType type);

} // namespace nf::python
