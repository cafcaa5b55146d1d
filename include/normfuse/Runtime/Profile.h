// The entries of a tape, with their costs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace nf {

struct Profile {
  /// In seconds, from the start of the first entry.
  struct Interval {
    double start = 0, length = 0;
  };
  struct Entry {
    std::string name;
    bool isBackward = false;
    int64_t kernels = 0, flops = 0, bytes = 0;
    size_t savedBytes = 0; ///< For the backward pass, arguments aside.
    /// Nothing if the tape did not run, or ran on the simulator.
    std::optional<Interval> time;
  };

  std::vector<Entry> entries;
  /// What the tape's own buffers take, and what they would take if none shared memory.
  size_t pooledBytes = 0, unpooledBytes = 0;

  /// A table with a line for each name and direction, and no final newline.
  std::string str() const;
  /// JSON for Perfetto or chrome://tracing. An entry with no time is an instant, at its position.
  std::string chromeTrace() const;
};

} // namespace nf
