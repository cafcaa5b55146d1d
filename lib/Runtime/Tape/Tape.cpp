#include "normfuse/Runtime/Tape.h"

#include "Backward.h"
#include "Replay.h"

namespace nf {

struct Tape::State {
  struct Contents {
    Contents(const Device &device, Buffer &pool) : recording(device), replay(recording, pool) {}
    tape::Recording recording;
    tape::Replay replay;
    Status status;
  };

  explicit State(Device device)
      : device(std::move(device)), contents(std::make_unique<Contents>(this->device, pool)) {}
  tape::Recording &recording() const { return contents->recording; }

  /// Runs one step of recording, unless an earlier one failed.
  template <typename Step>
  void attempt(const std::string &what, Step step) const {
    if (!contents->status)
      return;
    if (Status status = step(); !status)
      contents->status = {status.code(), what + ": " + status.message()};
  }
  template <typename Step>
  Variable produce(const std::string &what, Step step) const {
    Variable produced;
    attempt(what, [&]() -> Status {
      NF_ASSIGN(variable, step());
      produced = std::move(variable);
      return {};
    });
    return produced;
  }
  std::string nextEntry(const std::string &name) const {
    return "entry " + std::to_string(recording().entries.size()) + " (" +
           recording().labelled(name) + ")";
  }

  /// The cotangent of a loss.
  Result<TensorView> one(DType type) {
    if (!ones.contains(type)) {
      double host = 0;
      storeElement(type, &host, 1);
      NF_ASSIGN(uploaded, Tensor::upload(device, TensorView(&host, type, {1})));
      ones[type] = uploaded;
    }
    return TensorView(ones[type]);
  }

  Device device;
  Buffer pool;
  std::map<DType, Tensor> ones;
  std::unique_ptr<Contents> contents;
};

Tape::Tape(Device device) : state_(std::make_unique<State>(std::move(device))) {}
Tape::Tape(Tape &&) noexcept = default;
Tape &Tape::operator=(Tape &&) noexcept = default;
Tape::~Tape() = default;

const Device &Tape::device() const { return state_->device; }
const Status &Tape::status() const { return state_->contents->status; }
void Tape::enableGradients(bool isEnabled) { state_->recording().hasGradients = isEnabled; }
void Tape::setLabel(std::string label) { state_->recording().label = std::move(label); }

void Tape::fail(const Status &error) {
  if (status())
    state_->contents->status = error;
}

void Tape::clear() {
  const bool hasGradients = state_->recording().hasGradients;
  state_->contents = std::make_unique<State::Contents>(state_->device, state_->pool);
  enableGradients(hasGradients);
}

Variable Tape::parameter(const TensorView &tensor) {
  return state_->produce("parameter",
                         [&] { return state_->recording().parameter(tensor, nullptr); });
}

Variable Tape::parameter(const TensorView &tensor, const Gradient &gradient) {
  return state_->produce("parameter",
                         [&] { return state_->recording().parameter(tensor, &gradient); });
}

Variable Tape::apply(const Result<Kernel> &kernel, List<Input> arguments) {
  return state_->produce(state_->nextEntry(kernel ? kernel->function().name() : "no kernel"), [&] {
    return kernel ? state_->recording().call(*kernel, arguments) : kernel.status();
  });
}

Variable Tape::reshape(const Input &tensor, List<int64_t> sizes, List<int64_t> strides) {
  return state_->produce("reshape",
                         [&] { return state_->recording().reshape(tensor, sizes, strides); });
}

Variable Tape::pinned(const Variable &result, std::string_view name) {
  return state_->produce("pinned", [&] { return state_->recording().pinned(result, name); });
}

void Tape::copy(const Input &from, const Input &to) {
  state_->attempt(state_->nextEntry("copy"), [&] { return state_->recording().copy(from, to); });
}

void Tape::zero(const Input &tensor) {
  state_->attempt(state_->nextEntry("zero"), [&] { return state_->recording().zero(tensor); });
}

void Tape::backward(List<Root> roots) {
  state_->attempt("backward", [&] { return tape::appendBackward(state_->recording(), roots); });
}

void Tape::backward(const Variable &loss) {
  state_->attempt("backward", [&]() -> Status {
    NF_ASSIGN(item, state_->recording().itemOf(loss, "the loss"));
    if (item.value.tensor.elementCount() != 1)
      return invalidArgument("the loss is " + item.value.tensor.str() +
                             ", but must have one element; reduce it, or give its cotangent");
    NF_ASSIGN(one, state_->one(loss.dtype()));
    one.setShape(loss.shape());
    return tape::appendBackward(state_->recording(), {{loss, one}});
  });
}

bool Tape::isParameter(const TensorView &tensor) const {
  return tensor.extent() && state_->recording().findParameter(tensor) != tape::kNone;
}

Variable Tape::gradient(const Input &parameter) const {
  return state_->recording().gradient(parameter);
}

Status Tape::submit(Stream stream) {
  NF_TRY(status());
  return state_->contents->replay.submit(stream);
}

Result<Profile> Tape::profile(Stream stream) {
  NF_TRY(status());
  return state_->contents->replay.profile(stream);
}

Result<Profile> Tape::explain() {
  NF_TRY(status());
  return state_->contents->replay.explain();
}

Status Tape::write(const TensorView &tensor, const TensorView &host, Stream stream) const {
  if (!isDense(tensor) || !host.extent() || !host.isLaidOutAs(tensor))
    return invalidArgument("write needs two dense tensors of the same type, sizes and strides");
  if (tape::bytesOf(tensor) == 0)
    return {};
  if (tensor.isReadOnly || !tensor.data || !host.data)
    return invalidArgument("write was given a tensor that is read-only or has no memory");
  return device().backend().enqueueCopy(tensor.data, host.data, tape::bytesOf(tensor),
                                        /*isFromHost=*/true, stream);
}

Result<Tensor> Tape::read(const Variable &tensor) const {
  NF_TRY(status());
  NF_ASSIGN(view, state_->contents->replay.finished(tensor));
  return Tensor::download(device(), view);
}

Result<double> Tape::item(const Variable &tensor) const {
  NF_TRY(status());
  NF_ASSIGN(view, state_->contents->replay.finished(tensor));
  if (view.elementCount() != 1)
    return invalidArgument(tensor.name() + " is " + view.str() + ", and not one number");
  double bits = 0;
  NF_TRY(device().backend().copy(&bits, view.data, byteWidth(view.dtype),
                                 DeviceBackend::Direction::ToHost));
  return loadElement(view.dtype, &bits);
}

} // namespace nf
