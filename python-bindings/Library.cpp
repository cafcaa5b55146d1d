#include "Library.h"

#include <algorithm>
#include <unordered_map>

namespace nf::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr nb::dlpack::dtype scalar(Code code, uint8_t bits) {
  return {static_cast<uint8_t>(code), bits, 1};
}

/// In the order of DType.
constexpr nb::dlpack::dtype kTypes[] = {
    scalar(Code::Float, 32),      scalar(Code::Float, 16), scalar(Code::Bfloat, 16),
    scalar(Code::Float, 64),      scalar(Code::Bool, 8),   scalar(Code::Float8_E4M3FN, 8),
    scalar(Code::Float8_E5M2, 8), scalar(Code::Int, 8),    scalar(Code::Int, 32),
    scalar(Code::Int, 64)};

std::string nameOf(nb::dlpack::dtype type) {
  std::string bits = std::to_string(type.bits);
  switch (static_cast<Code>(type.code)) {
  case Code::Int:
    return "int" + bits;
  case Code::UInt:
    return "uint" + bits;
  case Code::Complex:
    return "complex" + bits;
  default:
    return "float" + bits;
  }
}

struct Registry {
  /// Each key is kept alive, so that its address never names another type.
  std::unordered_map<PyObject *, const Library *> byType;
  std::unordered_map<PyObject *, std::unique_ptr<Library>> byAdapter;

  const Library *add(nb::handle object) {
    nb::object adapter = nb::module_::import_("normfuse._libraries").attr("adapter_of")(object);
    const Library *library = nullptr;
    if (!adapter.is_none()) {
      if (!byAdapter.contains(adapter.ptr())) {
        auto made = nb::cast<bool>(adapter.attr("is_torch")) ? makeTorchLibrary(adapter)
                                                             : makeArrayLibrary(adapter);
        byAdapter.try_emplace(adapter.inc_ref().ptr(), std::move(made));
      }
      library = byAdapter.at(adapter.ptr()).get();
    }
    return byType[object.type().inc_ref().ptr()] = library;
  }
};

} // namespace

const Library *libraryOf(nb::handle object) {
  static auto *registry = new Registry; // Guarded by the GIL.
  auto found = registry->byType.find(object.type().ptr());
  return found != registry->byType.end() ? found->second : registry->add(object);
}

nb::dlpack::dtype dlpackTypeOf(DType type) { return kTypes[static_cast<int>(type)]; }

Status describeTensor(const nb::dlpack::dltensor &tensor, Borrowed &borrowed) {
  const auto *type = std::ranges::find(kTypes, tensor.dtype);
  if (type == std::end(kTypes))
    return invalidArgument("holds " + nameOf(tensor.dtype) +
                           ", but a tensor must hold float32, float16, bfloat16 or float64, a "
                           "mask bool, and an Int int32 or int64");
  if (tensor.ndim > kMaxRank)
    return invalidArgument("has more than " + std::to_string(kMaxRank) + " axes");
  switch (tensor.device.device_type) {
  case nb::device::cpu::value:
  case nb::device::cuda_host::value:
    borrowed.place = {};
    break;
  case nb::device::cuda::value:
  case nb::device::cuda_managed::value:
    borrowed.place = {tensor.device.device_id};
    break;
  default:
    return invalidArgument("is neither on the CPU nor on a CUDA device");
  }
  TensorView &view = borrowed.view;
  auto rank = static_cast<size_t>(tensor.ndim);
  view.data = static_cast<char *>(tensor.data) + tensor.byte_offset;
  view.dtype = static_cast<DType>(type - kTypes);
  view.setShape({tensor.shape, rank}, {tensor.strides, tensor.strides ? rank : 0});
  return {};
}

std::optional<nb::dlpack::dltensor> exportTensor(nb::handle tensor, Library::Access access,
                                                 Borrowed &borrowed) {
  nb::ndarray<nb::ro> &array = borrowed.keeper;
  if (nb::ndarray<> writable;
      access == Library::Access::Write && nb::try_cast(tensor, writable, /*convert=*/false)) {
    array = nb::ndarray<nb::ro>(writable);
  } else {
    borrowed.view.isReadOnly = true;
    if (!nb::try_cast(tensor, array, /*convert=*/false))
      return std::nullopt;
  }
  return nb::dlpack::dltensor{array.data_handle(),
                              {array.device_type(), array.device_id()},
                              static_cast<int32_t>(array.ndim()),
                              array.dtype(),
                              const_cast<int64_t *>(array.shape_ptr()),
                              const_cast<int64_t *>(array.stride_ptr()),
                              array.byte_offset()};
}

} // namespace nf::python
