// What a streaming norm holds.
#pragma once

#include "StreamRunner.h"

#include "normfuse/Layers/StreamNorm.h"

namespace nf {
namespace layers {

/// The name of a state's version, which also tells a layer's state from other tensors.
inline constexpr const char *kVersionName = "stream_norm_version";
/// Every name that a state of this version can have.
std::vector<std::string> stateNames();

/// One for each row from kHealedInputs on.
using Counts = std::array<int64_t, 3>;

/// A layer's state on the host.
struct Snapshot {
  Table units;
  int64_t window = 0, steps = 0;
  Counts counts = {};

  /// That of a new layer.
  static Result<Snapshot> initial(DType dtype, int64_t width, int64_t window);
  /// `counts`, with those that are still in the units' rows.
  Counts totals() const;
};

} // namespace layers

struct StreamNorm::State {
  layers::StreamRunner runner;
  int64_t width, window;
  DType dtype;
  Optimizer::Rule rule;
  Clamps clamps;
  bool isFrozen = false;
  int64_t steps = 0;
  /// What has been taken out of the units' rows of counts, and a bound on each count still there.
  layers::Counts counts = {};
  int64_t countBound = 0;
  /// The sizes of the last forward call's x.
  std::optional<TensorView> last;

  Result<layers::Snapshot> snapshot() const;
  Status clear(layers::Row first, layers::Row end);
  /// Sees to it that each count can grow by `most` and stay exact in f32.
  Status makeRoomInCounts(int64_t most);
  Saved saved(const TensorView &like) const;
  Result<layers::StreamRunner::Outcome> forward(const Units &units, const TensorView &x,
                                                const TensorView &y, const Saved &saved);
  Result<layers::StreamRunner::Outcome> backward(const Saved &saved, const TensorView &dy,
                                                 const TensorView &dx, const TensorView &dgamma,
                                                 const TensorView &dbeta, Activation activation,
                                                 double minDerivative);
};

} // namespace nf
