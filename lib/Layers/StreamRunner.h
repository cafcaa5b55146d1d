// A streaming norm's memory and kernels, on its device or, after the latch, on the host.
#pragma once

#include "LayerKernel.h"

namespace nf::layers {

/// What is kept of each unit. Rows that are cleared together are neighbours.
enum Row : uint8_t {
  kMean,
  kVar,
  kSeen, ///< The same in every unit, so that no unit waits for another.
  kGamma,
  kBeta,
  kGammaSum,
  kBetaSum,
  kGammaFirst,
  kBetaFirst,
  kGammaSecond,
  kBetaSecond,
  kHealedInputs,
  kHealedState,
  kSkipped,
  kRows
};

/// Equal runs of elements in one piece of memory, each aligned.
class Table {
public:
  Table() = default;
  static Result<Table> allocate(const Device &device, DType dtype, int64_t rows, int64_t columns);
  Result<Table> upload(const Device &device) const;
  Result<Table> download(const Device &device, Stream stream) const;

  int64_t columns() const { return rows_.empty() ? 0 : rows_[0].sizes[0]; }
  const TensorView &operator[](size_t row) const { return rows_[row]; }
  /// These rows with their padding, as one vector.
  TensorView flat(int64_t first, int64_t end) const;
  bool holds(const TensorView &view) const;

  /// Of a table in host memory.
  double get(size_t row, int64_t column) const;
  void set(size_t row, int64_t column, double value) const;

private:
  Table(Tensor memory, int64_t columns);

  Tensor memory_;
  std::vector<TensorView> rows_;
};

class StreamRunner {
public:
  enum Job : uint8_t { kForward, kBackward, kStep, kClear };
  /// Not an error: the layer has just moved to the host, and the call must be made again.
  enum class Outcome : uint8_t { Done, Moved };

  static Result<StreamRunner> create(const Device &device, const Table &units);

  /// `launch` reads its arguments from units() and saved(), and gives what run() does.
  template <typename Launch>
  Status perform(Launch launch) {
    NF_TRY(heedLatch());
    NF_ASSIGN(outcome, launch());
    return outcome == Outcome::Done ? Status() : launch().status();
  }
  Result<Outcome> run(Job job, List<Argument> arguments, List<Argument> results = {});

  const Table &units() const { return units_; }
  Result<Table> readUnits() const { return units_.download(memoryDevice(), stream_); }
  Status writeUnits(const Table &onHost);
  /// Three rows, for what the last forward call left.
  const Table &saved() const { return saved_; }
  /// What saved() held is lost.
  Status resizeSaved(int64_t elements);

  Device device() const;
  Status setStream(Stream stream);
  Status setTensorDevice(const Device &device);

private:
  explicit StreamRunner(const Device &device);
  const Device &memoryDevice() const { return isOnHost_ ? host_ : home_; }
  Status heedLatch();
  Status moveToHost(const Result<Table> &units);
  Result<Outcome> runOnDevice(LayerKernel &kernel, const Call &call);

  Device home_, host_;
  bool isOnHost_, areTensorsOnHost_;
  Stream stream_ = nullptr;
  Table units_, saved_;
  std::vector<LayerKernel> kernels_;
};

} // namespace nf::layers
