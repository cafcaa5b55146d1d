// PyTorch, reached through DLPack and its Python functions, so that one build serves every version.
#include "Library.h"

#include "normfuse/Runtime/CPU/ThreadPool.h"
#include "normfuse/Runtime/Scratch.h"

#include <algorithm>

namespace nf::python {
namespace {

/// DLPack's table of C functions, which a tensor type gives as `__dlpack_c_exchange_api__`.
struct Exchange {
  uint32_t major, minor;
  void *olderTable, *allocate, *exportOwned, *importOwned;
  int (*view)(void *tensor, nb::dlpack::dltensor *out);
  int (*currentStream)(int32_t deviceType, int32_t deviceId, void **out);

  static const Exchange *in(nb::handle capsule) {
    constexpr const char *kName = "dlpack_exchange_api";
    if (!PyCapsule_IsValid(capsule.ptr(), kName))
      return nullptr;
    const auto *table = static_cast<const Exchange *>(PyCapsule_GetPointer(capsule.ptr(), kName));
    return table->major == 1 && table->view ? table : nullptr;
  }
};

class TorchLibrary final : public Library {
public:
  explicit TorchLibrary(nb::handle adapter)
      : adapter_(nb::borrow(adapter)), exchange_(Exchange::in(adapter.attr("exchange"))),
        cpu_(Device::cpu(ThreadPool::openMPOf("libtorch_cpu.so"))) {}

  Status borrow(nb::handle tensor, Access access, Borrowed &borrowed) const override {
    try {
      if (isTrue(callWith(isNegated_, {&tensor, 1}))) {
        if (access == Access::Write)
          return invalidArgument("is a lazily negated view, which cannot be written to");
        borrowed.copy = tensor.attr("resolve_neg")();
        tensor = borrowed.copy;
      }
      nb::dlpack::dltensor exported;
      if (!exchange_)
        exported =
            exportTensor(adapter_.attr("to_dlpack")(tensor), Access::Write, borrowed).value();
      else if (exchange_->view(tensor.ptr(), &exported) != 0)
        throw nb::python_error();
      // Autograd may give zeros as a tensor with no memory.
      if (!exported.data && access == Access::Read && isTrue(tensor.attr("_is_zerotensor")())) {
        nb::object zeros = adapter_.attr("materialize")(tensor);
        borrowed = {.copy = zeros};
        return borrow(zeros, access, borrowed);
      }
      if (isInFreedStorage(tensor, exported))
        exported.data = nullptr;
      return describeTensor(exported, borrowed);
    } catch (const nb::python_error &error) {
      if (!error.matches(PyExc_Exception))
        throw;
      std::string why = nb::str(error.value()).c_str();
      return invalidArgument("is not a dense tensor in memory: " + why.substr(0, why.find('\n')));
    }
  }

  Allocation allocate(const TensorView &like, Place place) const override {
    nb::tuple sizes = tupleOf(like.shape()), strides = tupleOf(like.steps());
    nb::handle dtype = PyTuple_GET_ITEM(dtypes_.ptr(), static_cast<int>(like.dtype));
    nb::object tensor;
    if (place.card) {
      nb::object device = devices_[nb::int_(*place.card)];
      tensor = callWith(emptyStrided_, std::array<nb::handle, 4>{sizes, strides, dtype, device},
                        keywords_);
    } else {
      tensor = callWith(emptyOnCPU_, std::array<nb::handle, 3>{sizes, strides, dtype});
    }
    nb::dlpack::dltensor exported;
    if (!exchange_)
      exported.data = reinterpret_cast<void *>(nb::cast<uintptr_t>(tensor.attr("data_ptr")()));
    else if (exchange_->view(tensor.ptr(), &exported) != 0)
      throw nb::python_error();
    return {std::move(tensor), exported.data};
  }

  nb::object restride(nb::handle tensor, const TensorView &like) const override {
    return adapter_.attr("restride")(tensor, tupleOf(like.steps()));
  }

  nb::object widen(nb::handle tensor) const override { return adapter_.attr("widen")(tensor); }
  void markChanged(nb::handle tensor) const override { callWith(markChanged_, {&tensor, 1}); }
  void countAppend(nb::handle cache) const override { adapter_.attr("count_append")(cache); }

  Device cpu() const override {
    // PyTorch tells OpenMP its number of threads when each thread first asks for it.
    thread_local bool hasAsked = false;
    if (!std::exchange(hasAsked, true))
      adapter_.attr("get_num_threads")();
    return cpu_;
  }

  Stream currentStream(int card) const override {
    if (!exchange_)
      return reinterpret_cast<Stream>(nb::cast<uintptr_t>(adapter_.attr("current_stream")(card)));
    Stream stream = nullptr;
    if (exchange_->currentStream(nb::device::cuda::value, card, &stream) != 0)
      throw nb::python_error();
    return stream;
  }

  bool followsStream() const override { return true; }

  bool isRecording() const override { return isTrue(callWith(isGradEnabled_, {})); }
  bool needsGradient(nb::handle tensor) const override {
    return isTrue(tensor.attr(requiresGrad_)) && isRecording();
  }

  nb::object record(nb::handle kernel, Objects arguments, Objects tensors) const override {
    // Unrecorded, a call would drop a tangent, or be traced as a constant.
    const bool mustApply =
        std::ranges::any_of(tensors, [&](nb::handle tensor) { return needsGradient(tensor); }) ||
        nb::cast<int>(forwardAD_.attr(currentLevel_)) >= 0 || isTrue(callWith(isTracing_, {}));
    if (nb::cast<int>(callWith(countModes_, {})) != 0 ||
        (mustApply && isTrue(callWith(isTransforming_, {}))))
      if (nb::object traced = adapter_.attr("trace")(kernel, tupleOf(arguments));
          !traced.is(Py_NotImplemented))
        return traced;
    if (!mustApply)
      return {};
    Scratch<nb::handle> all(arguments.size() + 1);
    all[0] = kernel;
    std::ranges::copy(arguments, all.begin() + 1);
    return callWith(apply_, all);
  }

private:
  /// A view of a storage that was resized to nothing, as FSDP does, has its offset for an address.
  static bool isInFreedStorage(nb::handle tensor, const nb::dlpack::dltensor &exported) {
    constexpr uintptr_t kBeyondAnyOffset = uintptr_t{1} << 40;
    const auto address = reinterpret_cast<uintptr_t>(exported.data);
    return address < kBeyondAnyOffset &&
           address ==
               nb::cast<uintptr_t>(tensor.attr("storage_offset")()) * exported.dtype.bits / 8;
  }

  nb::object adapter_;
  const Exchange *exchange_;
  Device cpu_;
  // Looked up once, since a small call takes about as long as a few lookups.
  nb::object dtypes_ = adapter_.attr("dtypes"), devices_ = adapter_.attr("devices"),
             emptyOnCPU_ = adapter_.attr("empty_on_cpu"),
             emptyStrided_ = adapter_.attr("empty_strided"), isNegated_ = adapter_.attr("is_neg"),
             isGradEnabled_ = adapter_.attr("is_grad_enabled"),
             isTracing_ = adapter_.attr("is_tracing"), countModes_ = adapter_.attr("count_modes"),
             forwardAD_ = adapter_.attr("forward_ad"), markChanged_ = adapter_.attr("mark_changed"),
             apply_ = adapter_.attr("apply"), isTransforming_ = adapter_.attr("is_transforming"),
             requiresGrad_ = interned("requires_grad"), currentLevel_ = interned("_current_level"),
             keywords_ = nb::make_tuple(interned("dtype"), interned("device"));
};

} // namespace

std::unique_ptr<Library> makeTorchLibrary(nb::handle adapter) {
  return std::make_unique<TorchLibrary>(adapter);
}

} // namespace nf::python
