// Batch norm for samples that come one at a time, with its own optimizer step and checkpoints.
#pragma once

#include "normfuse/Layers/Checkpoint.h"
#include "normfuse/Layers/Optimizer.h"

namespace nf {

/// What gave the layer its input, for a caller who does not differentiate that itself.
enum class Activation : uint8_t { None, Tanh, Sigmoid, PReLU };

/// Tensors in host memory, by name.
using StateDict = std::map<std::string, Tensor>;

/// The state stays on the layer's device. If a kernel there is refused, or at first differs from
/// the host's, the device is latched off and the layer goes on on the host with nothing lost; the
/// caller's tensors may stay where they are. One thread at a time may use a layer.
class StreamNorm {
public:
  /// Up to here, f32 counts the samples exactly.
  static constexpr int64_t kMaxWindow = int64_t{1} << 24;
  static constexpr double kMinDerivative = 1e-3;

  struct Options {
    Optimizer::Rule optimizer = Adam(); ///< Its weight decay is not used.
    Clamps clamps;
    DType dtype = DType::F32; ///< F32 or F64, of the state and of every tensor of a call.
    Device device = Device::cpu();
  };

  /// With a window of 1 or less, the layer is the identity and learns nothing.
  static Result<StreamNorm> create(int64_t width, int64_t window, const Options &options);
  static Result<StreamNorm> create(int64_t width, int64_t window);
  StreamNorm(StreamNorm &&) noexcept;
  StreamNorm &operator=(StreamNorm &&) noexcept;
  ~StreamNorm();

  /// `x` is [width], or [T, width] for T samples in order, with any strides. `y` is row-major.
  Status forward(const TensorView &x, const TensorView &y);
  /// For the last forward call. Adds to the sums for gamma and beta.
  Status backward(const TensorView &dy, const TensorView &dx,
                  Activation activation = Activation::None, double minDerivative = kMinDerivative);
  /// One optimizer step on `scale` times the sums, which it then clears.
  Status step(double scale = 1);
  Status zeroGrad();
  /// Clears the moments and the step count.
  Status resetOptimizer();

  /// A frozen forward call changes neither the statistics nor the counts. It is not saved.
  void setFrozen(bool isFrozen);
  bool isFrozen() const;
  Status setLearningRate(double lr);
  /// The moments are kept if the new rule has the same ones.
  Status setOptimizer(const Optimizer::Rule &rule, const Clamps &clamps = {});

  int64_t width() const;
  int64_t window() const;
  DType dtype() const;
  /// Where the work is done: the CPU, once the layer's device is latched off.
  Device device() const;
  /// For all later work. A change waits for the earlier stream.
  Status setStream(Stream stream);
  /// Says where the tensors of later calls are: on the layer's first device or, if the layer works
  /// on host memory by now, on a CPU. The host's work then runs on that CPU's threads.
  Status setTensorDevice(const Device &device);

  /// Of the finite values; NaN if there are none.
  struct Spread {
    double min, mean, max, deviation;
  };
  struct Diagnostics {
    Spread gamma, beta, var;
    int64_t unitsAtFloor;   ///< Whose standard deviation is the least allowed, 1e-4.
    int64_t healedInputs;   ///< Values of x that were not finite, or were clamped.
    int64_t healedState;    ///< Statistics, parameters and moments that were replaced.
    int64_t skippedUpdates; ///< One for each unit and step whose gradient was not finite.
    int64_t seen, steps;
    std::string device;
  };
  /// This and all below wait for the stream.
  Result<Diagnostics> diagnostics() const;
  /// A copy of the pending sums, under `gamma` and `beta`.
  Result<StateDict> gradients() const;

  /// A copy of all that a resumed run needs, apart from the optimizer's options.
  Result<StateDict> stateDict() const;
  /// What loadStateDict would say of `state`.
  Status checkStateDict(const StateDict &state) const;
  /// Takes the window too, clears the sums and forgets the last forward call; or changes nothing.
  Status loadStateDict(const StateDict &state);
  /// Moves mean, var, gamma and beta by the share `weight` of the way to `other`'s. Where one side
  /// is poisoned, the other is taken.
  Status blend(const StateDict &other, double weight);

  /// Replaces the file in one step, or not at all.
  Status save(const std::string &path) const;
  /// `name` is the layer's, in a file of several.
  Status load(const std::string &path, const std::string &name = "");

  /// For a framework that owns the tensors of its modules, as PyTorch does. Each is [width].
  struct Units {
    TensorView mean, var, seen, gamma, beta;
  };
  /// What a forward call leaves for its backward call. Each is like `y`.
  struct Saved {
    TensorView x, normalized, scale;
  };
  /// As forward and backward, on the caller's tensors. Of the layer's own, only its counts change.
  Status forwardWith(const Units &units, const TensorView &x, const TensorView &y,
                     const Saved &saved);
  Status backwardWith(const Saved &saved, const TensorView &dy, const TensorView &dx,
                      const TensorView &dgamma, const TensorView &dbeta,
                      Activation activation = Activation::None,
                      double minDerivative = kMinDerivative);

private:
  struct State;
  explicit StreamNorm(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

struct NamedLayer {
  std::string name;
  StreamNorm &layer;
};

/// The state of the layer of that name, or of the only one of a file that StreamNorm::save wrote.
Result<StateDict> readStateDict(const std::string &path, const std::string &name = "");

/// One file for several layers, whose tensors are named as `NAME.mean`, and for other tensors on
/// `device`; `extras` are in host memory. If any of them cannot be loaded, none changes.
Status saveCheckpoint(const std::string &path, List<NamedLayer> layers, List<io::NamedView> tensors,
                      const Device &device, List<io::NamedView> extras = {},
                      Stream stream = nullptr);
Status loadCheckpoint(const io::Safetensors &file, List<NamedLayer> layers,
                      List<io::NamedView> tensors, const Device &device, Stream stream = nullptr);

} // namespace nf
