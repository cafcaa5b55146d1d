// The calls of the streaming norm. StreamState.cpp reads and replaces its state.
#include "Rules.h"
#include "StreamState.h"

#include <algorithm>
#include <cmath>

namespace nf {
namespace {

using namespace layers;
using Outcome = StreamRunner::Outcome;

constexpr int64_t kMaxWidth = int64_t{1} << 40;
/// Half of what f32 counts exactly.
constexpr int64_t kMaxCountOnDevice = int64_t{1} << 23;
/// The most that a unit heals: its mean and variance, or two parameters with two moments each.
constexpr int64_t kHealsInSample = 2, kHealsInStep = 6;

std::string describe(const TensorView &view) {
  return view.extent() ? view.str() : "not a valid tensor";
}

Status checkSamples(const char *name, const TensorView &x, int64_t width, DType dtype) {
  if (x.dtype == dtype && (x.rank == 1 || x.rank == 2) && x.sizes[x.rank - 1] == width &&
      x.extent())
    return {};
  const std::string sample = TensorView(x.data, dtype, {width}).str();
  return invalidArgument(std::string(name) + " is " + describe(x) + ", but the layer takes " +
                         sample + " or Tx" + sample);
}

Status checkLike(const char *name, const TensorView &view, const TensorView &like) {
  if (view.rank == like.rank && view.dtype == like.dtype &&
      std::ranges::equal(view.shape(), like.shape()) && view.extent())
    return {};
  return invalidArgument(std::string(name) + " is " + describe(view) + ", but must be " +
                         like.str());
}

/// The copies that stand in for a card's tensors would hide these mistakes from the kernel's call.
Status checkWritten(const char *name, const TensorView &view, const TensorView &like) {
  NF_TRY(checkLike(name, view, like));
  if (view.isReadOnly || !view.isLaidOutAs({view.data, view.dtype, view.shape()}) ||
      (!view.data && view.elementCount() != 0))
    return invalidArgument(std::string(name) + " must be writable, dense and row-major");
  return {};
}

Status checkHasMemory(const char *name, const TensorView &view) {
  if (view.data || view.elementCount() == 0)
    return {};
  return invalidArgument(std::string(name) + " has no memory");
}

Status checkActivation(Activation activation, double minDerivative) {
  if (activation > Activation::PReLU)
    return invalidArgument("the activation is not one of nf::Activation");
  if (!(minDerivative >= 0 && std::isfinite(minDerivative)))
    return invalidArgument("the least derivative must be at least 0 and finite, not " +
                           std::to_string(minDerivative));
  return {};
}

int64_t sampleCount(const TensorView &x) { return x.rank == 2 ? x.sizes[0] : 1; }

int momentCount(const Optimizer::Rule &rule) {
  const auto *sgd = std::get_if<SGD>(&rule);
  return !sgd ? 2 : sgd->momentum != 0 ? 1 : 0;
}

/// With no weight decay, AdamW is Adam.
Adam adamOf(const Optimizer::Rule &rule) {
  if (const auto *decoupled = std::get_if<AdamW>(&rule))
    return {decoupled->lr, decoupled->beta1, decoupled->beta2, decoupled->eps};
  const auto *adam = std::get_if<Adam>(&rule);
  return adam ? *adam : Adam{.lr = std::get<SGD>(rule).lr};
}

} // namespace

Status StreamNorm::State::clear(Row first, Row end) {
  return runner.perform(
      [&] { return runner.run(StreamRunner::kClear, {runner.units().flat(first, end)}); });
}

Status StreamNorm::State::makeRoomInCounts(int64_t most) {
  if (countBound != 0 && countBound + most > kMaxCountOnDevice) {
    NF_ASSIGN(now, snapshot());
    NF_TRY(clear(kHealedInputs, kRows));
    counts = now.totals();
    countBound = 0;
  }
  countBound += most;
  return {};
}

StreamNorm::Saved StreamNorm::State::saved(const TensorView &like) const {
  auto part = [&](size_t row) { return TensorView(runner.saved()[row].data, dtype, like.shape()); };
  return {part(0), part(1), part(2)};
}

Result<Outcome> StreamNorm::State::forward(const Units &units, const TensorView &x,
                                           const TensorView &y, const Saved &saved) {
  const Table &own = runner.units();
  return runner.run(StreamRunner::kForward,
                    {units.mean, units.var, units.seen, units.gamma, units.beta, own[kHealedInputs],
                     own[kHealedState], x, std::max<int64_t>(window, 1), isFrozen,
                     !isFrozen && window > 1},
                    {y, saved.x, saved.normalized, saved.scale});
}

Result<Outcome> StreamNorm::State::backward(const Saved &saved, const TensorView &dy,
                                            const TensorView &dx, const TensorView &dgamma,
                                            const TensorView &dbeta, Activation activation,
                                            double minDerivative) {
  return runner.run(StreamRunner::kBackward,
                    {dgamma, dbeta, dy, saved.x, saved.normalized, saved.scale, minDerivative,
                     static_cast<int>(activation), window > 1},
                    {dx});
}

StreamNorm::StreamNorm(std::unique_ptr<State> state) : state_(std::move(state)) {}
StreamNorm::StreamNorm(StreamNorm &&) noexcept = default;
StreamNorm &StreamNorm::operator=(StreamNorm &&) noexcept = default;
StreamNorm::~StreamNorm() = default;

Result<StreamNorm> StreamNorm::create(int64_t width, int64_t window) {
  return create(width, window, Options());
}

Result<StreamNorm> StreamNorm::create(int64_t width, int64_t window, const Options &options) {
  if (width < 1 || width > kMaxWidth)
    return invalidArgument("width must be from 1 to 2**40, not " + std::to_string(width));
  if (window > kMaxWindow)
    return invalidArgument("window must be at most 2**24, not " + std::to_string(window));
  if (options.dtype != DType::F32 && options.dtype != DType::F64)
    return invalidArgument("dtype must be f32 or f64, not " + std::string(nameOf(options.dtype)));
  NF_TRY(checkOptions(options.optimizer, options.clamps));
  NF_ASSIGN(initial, Snapshot::initial(options.dtype, width, window));
  NF_ASSIGN(runner, StreamRunner::create(options.device, initial.units));
  return StreamNorm(std::make_unique<State>(
      State{std::move(runner), width, window, options.dtype, options.optimizer, options.clamps}));
}

Status StreamNorm::forward(const TensorView &x, const TensorView &y) {
  State &state = *state_;
  NF_TRY(checkSamples("x", x, state.width, state.dtype));
  NF_TRY(checkHasMemory("x", x));
  NF_TRY(checkWritten("y", y, x));
  if (x.elementCount() > state.runner.saved().columns()) {
    NF_TRY(state.runner.resizeSaved(x.elementCount()));
    state.last.reset();
  }
  if (sampleCount(x) != 0) {
    NF_TRY(state.makeRoomInCounts(state.isFrozen ? 0 : kHealsInSample * sampleCount(x)));
    NF_TRY(state.runner.perform([&] {
      const Table &own = state.runner.units();
      return state.forward({own[kMean], own[kVar], own[kSeen], own[kGamma], own[kBeta]}, x, y,
                           state.saved(x));
    }));
  }
  state.last = x;
  return {};
}

Status StreamNorm::backward(const TensorView &dy, const TensorView &dx, Activation activation,
                            double minDerivative) {
  State &state = *state_;
  if (!state.last)
    return invalidArgument("backward needs a forward call since the layer was made or loaded");
  NF_TRY(checkLike("dy", dy, *state.last));
  NF_TRY(checkHasMemory("dy", dy));
  NF_TRY(checkWritten("dx", dx, dy));
  NF_TRY(checkActivation(activation, minDerivative));
  if (sampleCount(dy) == 0)
    return {};
  return state.runner.perform([&] {
    const Table &own = state.runner.units();
    return state.backward(state.saved(dy), dy, dx, own[kGammaSum], own[kBetaSum], activation,
                          minDerivative);
  });
}

Status StreamNorm::forwardWith(const Units &units, const TensorView &x, const TensorView &y,
                               const Saved &saved) {
  State &state = *state_;
  const TensorView row = state.runner.units()[kMean];
  NF_TRY(checkSamples("x", x, state.width, state.dtype));
  NF_TRY(checkHasMemory("x", x));
  NF_TRY(checkWritten("y", y, x));
  for (const TensorView *part : {&saved.x, &saved.normalized, &saved.scale})
    NF_TRY(checkWritten("a saved tensor", *part, x));
  NF_TRY(checkWritten("mean", units.mean, row));
  NF_TRY(checkWritten("var", units.var, row));
  NF_TRY(checkWritten("seen", units.seen, row));
  NF_TRY(checkLike("gamma", units.gamma, row));
  NF_TRY(checkLike("beta", units.beta, row));
  if (sampleCount(x) == 0)
    return {};
  NF_TRY(state.makeRoomInCounts(state.isFrozen ? 0 : kHealsInSample * sampleCount(x)));
  return state.runner.perform([&] { return state.forward(units, x, y, saved); });
}

Status StreamNorm::backwardWith(const Saved &saved, const TensorView &dy, const TensorView &dx,
                                const TensorView &dgamma, const TensorView &dbeta,
                                Activation activation, double minDerivative) {
  State &state = *state_;
  const TensorView row = state.runner.units()[kMean];
  NF_TRY(checkSamples("dy", dy, state.width, state.dtype));
  NF_TRY(checkHasMemory("dy", dy));
  NF_TRY(checkWritten("dx", dx, dy));
  for (const TensorView *part : {&saved.x, &saved.normalized, &saved.scale})
    NF_TRY(checkLike("a saved tensor", *part, dy));
  NF_TRY(checkWritten("dgamma", dgamma, row));
  NF_TRY(checkWritten("dbeta", dbeta, row));
  NF_TRY(checkActivation(activation, minDerivative));
  if (sampleCount(dy) == 0)
    return {};
  return state.runner.perform(
      [&] { return state.backward(saved, dy, dx, dgamma, dbeta, activation, minDerivative); });
}

Status StreamNorm::step(double scale) {
  State &state = *state_;
  if (!std::isfinite(scale))
    return invalidArgument("scale must be finite, not " + std::to_string(scale));
  if (state.window <= 1)
    return {};
  const int moments = momentCount(state.rule);
  const SGD sgd = moments == 2 ? SGD() : std::get<SGD>(state.rule);
  const Adam adam = adamOf(state.rule);
  NF_TRY(state.makeRoomInCounts(kHealsInStep));
  NF_TRY(state.runner.perform([&] {
    const Table &own = state.runner.units();
    auto moment = [&](int order, Row row) { return order <= moments ? own[row] : Argument(); };
    // clang-format off
    return state.runner.run(StreamRunner::kStep, {
        own[kGamma], own[kBeta], own[kGammaSum], own[kBetaSum],
        moment(1, kGammaFirst), moment(1, kBetaFirst),
        moment(2, kGammaSecond), moment(2, kBetaSecond), own[kHealedState], own[kSkipped],
        adam.lr, scale, state.clamps.maxStep, state.clamps.maxWeight, sgd.momentum, sgd.nesterov,
        1 - adam.beta1, 1 - adam.beta2, -std::log(adam.beta1), -std::log(adam.beta2), adam.eps,
        static_cast<double>(state.steps + 1)});
    // clang-format on
  }));
  ++state.steps;
  return {};
}

Status StreamNorm::zeroGrad() { return state_->clear(kGammaSum, kGammaFirst); }

Status StreamNorm::resetOptimizer() {
  NF_TRY(state_->clear(kGammaFirst, kHealedInputs));
  state_->steps = 0;
  return {};
}

Status StreamNorm::setLearningRate(double lr) {
  Optimizer::Rule rule = state_->rule;
  std::visit([&](auto &options) { options.lr = lr; }, rule);
  return setOptimizer(rule, state_->clamps);
}

Status StreamNorm::setOptimizer(const Optimizer::Rule &rule, const Clamps &clamps) {
  NF_TRY(checkOptions(rule, clamps));
  if (momentCount(rule) != momentCount(state_->rule))
    NF_TRY(resetOptimizer());
  state_->rule = rule;
  state_->clamps = clamps;
  return {};
}

void StreamNorm::setFrozen(bool isFrozen) { state_->isFrozen = isFrozen; }
bool StreamNorm::isFrozen() const { return state_->isFrozen; }
int64_t StreamNorm::width() const { return state_->width; }
int64_t StreamNorm::window() const { return state_->window; }
DType StreamNorm::dtype() const { return state_->dtype; }
Device StreamNorm::device() const { return state_->runner.device(); }
Status StreamNorm::setStream(Stream stream) { return state_->runner.setStream(stream); }

Status StreamNorm::setTensorDevice(const Device &device) {
  return state_->runner.setTensorDevice(device);
}

} // namespace nf
