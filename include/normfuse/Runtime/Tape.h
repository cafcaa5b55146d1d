// A command buffer of compiled calls, which derives its own backward pass.
#pragma once

#include "normfuse/Runtime/Kernel.h"
#include "normfuse/Runtime/Profile.h"
#include "normfuse/Runtime/Variable.h"

namespace nf {

/// Recording launches nothing, and each submit runs every entry. The first failure to record is
/// kept: later steps do nothing, and submit() gives it. The caller's tensors must outlive the
/// entries that use them. One thread at a time may use a tape.
class Tape {
public:
  explicit Tape(Device device = Device::cpu());
  Tape(Tape &&) noexcept;
  Tape &operator=(Tape &&) noexcept;
  ~Tape();

  /// Asks for the gradient of the caller's tensor, whether it is passed as this Variable or as the
  /// same view. No other view has a gradient.
  Variable parameter(const TensorView &tensor);
  /// With the gradient in the caller's memory: `{"w", buffer}` is overwritten by each submit, and
  /// `into("w", total)` is added to. The name is for messages.
  Variable parameter(const TensorView &tensor, const Gradient &gradient);
  bool isParameter(const TensorView &tensor) const;

  template <typename... Arguments>
  Variable call(const Result<Kernel> &kernel, const Arguments &...arguments) {
    return apply(kernel, {Input(arguments)...});
  }
  Variable apply(const Result<Kernel> &kernel, List<Input> arguments);

  // These four are defined by normfuse::jit, or with no compiler by normfuse::ready_made.
  Variable rmsNorm(const Input &x, const Input &w, double eps = 1e-6);
  Variable layerNorm(const Input &x, const Input &gamma, const Input &beta, double eps = 1e-5);
  Variable groupNormSilu(const Input &x, int64_t groups, const Input &gamma, const Input &beta,
                         double eps = 1e-5);
  Variable matMulBiasRelu(const Input &x, const Input &w, const Input &bias);

  /// The memory of a dense tensor under other sizes, at no cost. With no strides, both are
  /// row-major.
  Variable reshape(const Input &tensor, List<int64_t> sizes, List<int64_t> strides = {});
  /// A copy of a value that TapeOptions pinned, from the call that gave `result`.
  Variable pinned(const Variable &result, std::string_view name);
  /// These record a write to a dense tensor. No gradient flows through a copy.
  void copy(const Input &from, const Input &to);
  void zero(const Input &tensor);

  /// A result, and the gradient that arrives for it.
  struct Root {
    Variable result;
    Input cotangent;
  };
  /// Appends the entries that add to the parameters' gradients. `loss` has one element.
  void backward(const Variable &loss);
  void backward(List<Root> roots);
  /// Not a tensor unless a backward pass has reached the parameter, or it has a running total.
  Variable gradient(const Input &parameter) const;

  /// While off, calls save nothing and their results have no gradient.
  void enableGradients(bool isEnabled);
  /// Goes before the names of later entries.
  void setLabel(std::string label);
  /// Stops the recording, for code that builds on a tape and finds its own errors.
  void fail(const Status &error);
  const Status &status() const;

  /// After the first, a submit allocates nothing, and on a card is one CUDA graph.
  Status submit(Stream stream = nullptr);
  /// A submit that times each entry, and waits.
  Result<Profile> profile(Stream stream = nullptr);
  /// The same with no times. Nothing runs.
  Result<Profile> explain();

  /// Gives a dense tensor of the caller's new contents from the host, after the work on `stream`.
  Status write(const TensorView &tensor, const TensorView &host, Stream stream = nullptr) const;
  /// A copy on the host, as the last submit left it. These wait for that submit.
  Result<Tensor> read(const Variable &tensor) const;
  Result<double> item(const Variable &tensor) const;

  /// Forgets the entries, the parameters, the label and the failure, and keeps the memory.
  void clear();
  const Device &device() const;

private:
  struct State;
  std::unique_ptr<State> state_;
};

} // namespace nf
