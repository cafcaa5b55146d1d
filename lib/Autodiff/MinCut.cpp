// Edmonds and Karp's maximum flow.
#include "MinCut.h"

#include <algorithm>

namespace nf {

constexpr double kRoundingError = 1e-13;

size_t FlowNetwork::addNode() {
  outgoing_.emplace_back();
  return outgoing_.size() - 1;
}

void FlowNetwork::addEdge(size_t from, size_t to, double capacity) {
  outgoing_[from].push_back(edges_.size());
  edges_.push_back({to, capacity, capacity == kUnlimited ? 0 : capacity * kRoundingError});
  outgoing_[to].push_back(edges_.size());
  edges_.push_back({from, 0});
}

std::vector<size_t> FlowNetwork::pathsToSink() const {
  std::vector<size_t> next(outgoing_.size(), kUnreached), queue{kSink};
  next[kSink] = 0;
  for (size_t i = 0; i < queue.size() && next[kSource] == kUnreached; ++i) {
    for (size_t edge : outgoing_[queue[i]]) {
      size_t from = edges_[edge].to;
      if (next[from] == kUnreached && edges_[edge ^ 1].spare > edges_[edge ^ 1].noise) {
        next[from] = edge ^ 1;
        queue.push_back(from);
      }
    }
  }
  return next;
}

std::optional<std::vector<bool>> FlowNetwork::cut() {
  std::vector<size_t> next = pathsToSink();
  for (; next[kSource] != kUnreached; next = pathsToSink()) {
    double flow = kUnlimited;
    for (size_t node = kSource; node != kSink; node = edges_[next[node]].to)
      flow = std::min(flow, edges_[next[node]].spare);
    if (flow == kUnlimited)
      return std::nullopt;
    for (size_t node = kSource; node != kSink; node = edges_[next[node]].to) {
      edges_[next[node]].spare -= flow;
      edges_[next[node] ^ 1].spare += flow;
    }
  }
  std::vector<bool> isSinkSide(next.size());
  for (size_t node = 0; node < next.size(); ++node)
    isSinkSide[node] = next[node] != kUnreached;
  return isSinkSide;
}

} // namespace nf
