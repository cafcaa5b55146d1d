// NumPy, and any other library that speaks DLPack. The runtime allocates their results.
#include "Library.h"

#include <algorithm>

namespace nf::python {
namespace {

/// NumPy's buffer costs a fraction of its DLPack capsule. False for all but the usual arrays.
bool borrowBuffer(nb::handle array, Borrowed &borrowed) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const std::string_view format = buffer.format;
  TensorView &view = borrowed.view;
  bool isUsual = (format == "f" || format == "e" || format == "d") && buffer.ndim <= kMaxRank;
  if (isUsual) {
    view.data = buffer.buf;
    view.dtype = format == "f" ? DType::F32 : format == "e" ? DType::F16 : DType::F64;
    view.isReadOnly = buffer.readonly != 0;
    view.rank = buffer.ndim;
    for (int axis = 0; axis < view.rank; ++axis) {
      view.sizes[axis] = buffer.shape[axis];
      view.strides[axis] = buffer.strides[axis] / buffer.itemsize;
      isUsual &= buffer.strides[axis] % buffer.itemsize == 0;
    }
  }
  PyBuffer_Release(&buffer); // The array itself keeps its memory.
  return isUsual;
}

class ArrayLibrary final : public Library {
public:
  explicit ArrayLibrary(nb::handle adapter)
      : adopt_(adapter.attr("adopt")), bitsOf_(adapter.attr("bfloat16_bits")),
        exportInPlace_(nb::getattr(adapter, "export_in_place", nb::none())),
        isNumPy_(nb::cast<bool>(adapter.attr("is_numpy"))) {}

  Status borrow(nb::handle tensor, Access access, Borrowed &borrowed) const override {
    if (isNumPy_ && borrowBuffer(tensor, borrowed))
      return {};
    borrowed = {};
    nb::object capsule;
    if (!isNumPy_ && access == Access::Write) {
      // Only since version 1 can DLPack say that memory is the tensor's own, and may be written.
      capsule = exportInPlace_(tensor);
      if (!PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned"))
        return invalidArgument("cannot be written in place: its library does not offer that "
                               "through DLPack 1.0");
      borrowed.copy = capsule;
      tensor = capsule;
    }
    if (auto exported = exportTensor(tensor, access, borrowed))
      return describeTensor(*exported, borrowed);
    borrowed = {};
    nb::object bits = bitsOf_(tensor);
    if (auto exported = bits.is_none() ? std::nullopt : exportTensor(bits, access, borrowed)) {
      exported->dtype = dlpackTypeOf(DType::BF16);
      return describeTensor(*exported, borrowed);
    }
    return invalidArgument("cannot be read in place: it needs numbers in this machine's byte "
                           "order, with strides that are whole elements");
  }

  Allocation allocate(const TensorView &like, Place place) const override {
    // Never empty: some libraries refuse a null address.
    size_t bytes = std::max<int64_t>(like.extent()->bytes(), 1);
    Device device = place.card ? Device::cuda(*place.card) : Device::cpu();
    auto buffer = std::make_unique<Buffer>(unwrap(Buffer::allocate(device, bytes)));
    void *data = buffer->data();
    nb::capsule owner(buffer.release(),
                      [](void *owned) noexcept { delete static_cast<Buffer *>(owned); });

    std::array<size_t, kMaxRank> sizes;
    std::ranges::copy(like.shape(), sizes.begin());
    bool isDisguised = isNumPy_ && (like.dtype == DType::BF16 || like.dtype == DType::F8E4M3 ||
                                    like.dtype == DType::F8E5M2);
    auto bits = byteWidth(like.dtype) == 1 ? nb::dtype<uint8_t>() : nb::dtype<uint16_t>();
    nb::ndarray<nb::array_api> array(data, like.rank, sizes.data(), owner, like.strides.data(),
                                     isDisguised ? bits : dlpackTypeOf(like.dtype),
                                     place.card ? nb::device::cuda::value : nb::device::cpu::value,
                                     place.card.value_or(0));
    return {adopt_(array.cast(), isDisguised ? nameOf(like.dtype).data() : ""), data};
  }

private:
  nb::object adopt_, bitsOf_, exportInPlace_;
  bool isNumPy_;
};

} // namespace

std::unique_ptr<Library> makeArrayLibrary(nb::handle adapter) {
  return std::make_unique<ArrayLibrary>(adapter);
}

} // namespace nf::python
