#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <vector>

namespace nf {

/// A flow network between the nodes kSource and kSink.
class FlowNetwork {
public:
  static constexpr size_t kSource = 0, kSink = 1;
  static constexpr double kUnlimited = std::numeric_limits<double>::infinity();

  size_t addNode();
  void addEdge(size_t from, size_t to, double capacity);
  /// By node: whether it is on the sink's side of the minimum cut that lies nearest the sink.
  /// Nothing if some path from the source to the sink has no edge of finite capacity.
  std::optional<std::vector<bool>> cut();

private:
  struct Edge {
    size_t to;
    double spare;
    double noise = 0; ///< So little to spare is a rounding error, and must not decide a tie.
  };
  static constexpr size_t kUnreached = std::numeric_limits<size_t>::max();
  /// By node: the first edge of a shortest path to the sink that has capacity to spare.
  std::vector<size_t> pathsToSink() const;

  std::vector<Edge> edges_; // Edge `i ^ 1` is the reverse of edge `i`.
  std::vector<std::vector<size_t>> outgoing_{2};
};

} // namespace nf
