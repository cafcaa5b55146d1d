// Replays commands as a CUDA graph, and gives its kernels new arguments in place.
#pragma once

#include "Card.h"

namespace nf::cuda {

class Graph final : public Replayer {
public:
  explicit Graph(std::shared_ptr<Card> card) : card_(std::move(card)) {}
  Graph(const Graph &) = delete;
  Graph &operator=(const Graph &) = delete;
  ~Graph() override { discard(); }

  Status submit(const Commands &commands, std::span<const size_t> changed, Stream stream) override;

  /// The graph that this thread is capturing or updating, which takes all its launches; or null.
  static Graph *active();
  Code launch(const LaunchConfig &config, FunctionHandle kernel, void **parameters);
  /// A fallback stands in for a kernel that has not been checked yet.
  void noteUnchecked() { hasUnchecked_ = true; }

private:
  struct Node {
    GraphNodeHandle handle;
    FunctionHandle kernel;
  };

  Status capture(const Commands &commands);
  Status addNodes(const Commands &commands, StreamHandle stream);
  bool update(const Commands &commands, std::span<const size_t> changed, Stream stream);
  void discard();
  const Driver &driver() const { return card_->driver(); }

  std::shared_ptr<Card> card_;
  int plainRuns_ = 0;

  GraphHandle graph_ = nullptr; // An update names its nodes.
  GraphExecHandle executable_ = nullptr;
  Card::ContextId context_ = 0;
  bool prefersFallbacks_ = false, hasUnchecked_ = false;
  std::vector<Node> nodes_;
  std::vector<size_t> firstNodes_; // Of each command, and then the end.

  std::span<const Node> toUpdate_;
  bool isStale_ = false;
};

} // namespace nf::cuda
