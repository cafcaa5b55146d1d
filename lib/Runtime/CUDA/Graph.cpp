#include "Graph.h"

#include <utility>

namespace nf::cuda {
namespace {

constexpr unsigned kNonBlocking = 1;
/// A kernel whose results are all zeros stays unchecked, as many are in a model's first steps.
constexpr int kMostPlainRuns = 4;

thread_local Graph *activeGraph = nullptr;

struct Activation {
  explicit Activation(Graph &graph) { activeGraph = &graph; }
  Activation(const Activation &) = delete;
  Activation &operator=(const Activation &) = delete;
  ~Activation() { activeGraph = nullptr; }
};

} // namespace

Graph *Graph::active() { return activeGraph; }

Code Graph::launch(const LaunchConfig &config, FunctionHandle kernel, void **parameters) {
  if (executable_) {
    KernelNodeParameters values{kernel, config.grid, config.block, config.sharedBytes, parameters};
    isStale_ = isStale_ || toUpdate_.empty() || toUpdate_[0].kernel != kernel ||
               driver().graphExecKernelNodeSetParams(executable_, toUpdate_[0].handle, &values) !=
                   Code::Success;
    if (!isStale_)
      toUpdate_ = toUpdate_.subspan(1);
    return Code::Success;
  }
  if (Code code = driver().launchKernelEx(&config, kernel, parameters, nullptr);
      code != Code::Success)
    return code;
  // What the stream's next node would wait for is the node that was just added.
  CaptureStatus status = CaptureStatus::None;
  const GraphNodeHandle *last = nullptr;
  size_t count = 0;
  Code code =
      driver().streamGetCaptureInfo(config.stream, &status, nullptr, nullptr, &last, &count);
  if (code != Code::Success || count != 1)
    return code != Code::Success ? code : Code::IllegalState;
  nodes_.push_back({*last, kernel});
  return Code::Success;
}

Status Graph::addNodes(const Commands &commands, StreamHandle stream) {
  Activation activation(*this);
  for (size_t index = 0; index < commands.size(); ++index) {
    firstNodes_.push_back(nodes_.size());
    NF_TRY(commands.run(index, stream));
  }
  firstNodes_.push_back(nodes_.size());
  return {};
}

/// On a stream of its own, since the caller's may be a default one, which cannot be captured.
Status Graph::capture(const Commands &commands) {
  StreamHandle stream = nullptr;
  NF_TRY(card_->check(driver().streamCreate(&stream, kNonBlocking), "make a stream"));
  Status status =
      card_->check(driver().streamBeginCapture(stream, CaptureMode::ThreadLocal), "begin a graph");
  if (status) {
    status = addNodes(commands, stream);
    Code ended = driver().streamEndCapture(stream, &graph_);
    if (status)
      status = card_->check(ended, "finish a graph");
  }
  driver().streamDestroy(stream);
  return status;
}

/// False if the commands no longer launch the same kernels.
bool Graph::update(const Commands &commands, std::span<const size_t> changed, Stream stream) {
  Activation activation(*this);
  for (size_t index : changed) {
    toUpdate_ = {nodes_.data() + firstNodes_[index], nodes_.data() + firstNodes_[index + 1]};
    if (!commands.run(index, stream) || isStale_ || !toUpdate_.empty())
      return false;
  }
  return true;
}

void Graph::discard() {
  if (graph_) {
    RelaxedCapture relaxed(driver());
    // The driver frees a graph that is still running when it ends.
    if (executable_)
      driver().graphExecDestroy(std::exchange(executable_, nullptr));
    driver().graphDestroy(std::exchange(graph_, nullptr));
  }
  nodes_.clear();
  firstNodes_.clear();
  isStale_ = hasUnchecked_ = false;
}

Status Graph::submit(const Commands &commands, std::span<const size_t> changed, Stream stream) {
  Card::Scope scope;
  NF_TRY(card_->enter(stream, scope));
  auto *handle = static_cast<StreamHandle>(stream);
  CaptureStatus callers = CaptureStatus::None;
  NF_TRY(card_->check(driver().streamIsCapturing(handle, &callers), "query the stream"));
  auto runPlainly = [&] {
    discard();
    plainRuns_ = std::min(plainRuns_ + 1, kMostPlainRuns);
    return commands.runAll(stream);
  };
  // The first run checks kernels against their fallbacks, and may well be the only one.
  // Once the card is switched off, guarded calls run on the host, which no graph can hold.
  if (plainRuns_ == 0 || callers != CaptureStatus::None || card_->isLatchedOff)
    return runPlainly();

  if (!executable_ || context_ != scope.id || prefersFallbacks_ != card_->prefersFallbacks() ||
      !update(commands, changed, stream)) {
    discard();
    context_ = scope.id;
    Status captured = capture(commands);
    // A guard that is still in doubt refuses a graph. Any other such error comes again.
    if (captured.code() == StatusCode::InvalidArgument)
      return runPlainly();
    NF_TRY(captured);
    prefersFallbacks_ = card_->prefersFallbacks();
    if (hasUnchecked_ && plainRuns_ < kMostPlainRuns)
      return runPlainly();
    GraphExecHandle executable = nullptr;
    NF_TRY(card_->check(driver().graphInstantiate(&executable, graph_, 0), "instantiate a graph"));
    executable_ = executable;
  }
  return card_->check(driver().graphLaunch(executable_, handle), "launch a graph");
}

bool Card::isCapturing(Stream stream) {
  Scope scope;
  CaptureStatus capture = CaptureStatus::None;
  if (enter(stream, scope))
    driver_->streamIsCapturing(static_cast<StreamHandle>(stream), &capture);
  return capture != CaptureStatus::None || Graph::active() != nullptr;
}

std::unique_ptr<Replayer> Card::makeReplayer() {
  return std::make_unique<Graph>(shared_from_this());
}

} // namespace nf::cuda
