// A context on a simulated or a real card, driven only through the driver table.
#pragma once

#include "normfuse/Simulator/Simulator.h"

#include <gmock/gmock.h>

namespace nf::sim::test {

/// Where a test with known answers runs. It must give the same ones everywhere.
enum class Venue : uint8_t { InOrder, Shuffled, Card };

/// The simulator's two orders, and a card with clusters if this machine has one.
std::vector<Venue> venues();
bool hasCard();
std::string nameOfVenue(const testing::TestParamInfo<Venue> &info);

struct Shape {
  cuda::Dim3 grid, block;
  unsigned sharedBytes = 0;
  unsigned cluster = 0;
};

/// The arguments of a tensor map.
struct Tiling {
  cuda::TensorMapType type = cuda::TensorMapType::U32;
  std::vector<uint64_t> sizes, byteStrides;
  std::vector<uint32_t> box, elementStrides = {1, 1, 1, 1, 1, 1};
  cuda::TensorMapSwizzle swizzle = cuda::TensorMapSwizzle::None;
  cuda::TensorMapFill fill = cuda::TensorMapFill::Zero;
  cuda::TensorMapInterleave interleave = cuda::TensorMapInterleave::None;
};

class Gpu {
public:
  explicit Gpu(const Options &options = {});
  explicit Gpu(Venue venue);
  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;
  ~Gpu();

  const cuda::Driver &driver() const { return *driver_; }
  Simulator &simulator() { return *simulator_; }
  /// Fails the test, with the driver's message, unless `code` is success.
  void check(cuda::Code code) const;

  cuda::Code load(const std::string &ptx);
  cuda::FunctionHandle function(const std::string &name) const;
  void allowSharedBytes(const std::string &kernel, unsigned bytes) const;

  cuda::Code encode(cuda::EncodedTensorMap &map, cuda::DevicePointer data,
                    const Tiling &tiling) const;

  /// Memory that nothing has written.
  cuda::DevicePointer allocate(size_t bytes);

  template <typename T>
  cuda::DevicePointer upload(const std::vector<T> &values) {
    cuda::DevicePointer pointer = allocate(values.size() * sizeof(T));
    check(driver_->memcpyHtoD(pointer, values.data(), values.size() * sizeof(T)));
    return pointer;
  }

  template <typename T>
  std::vector<T> download(cuda::DevicePointer pointer, size_t count) const {
    std::vector<T> values(count);
    check(driver_->memcpyDtoH(values.data(), pointer, count * sizeof(T)));
    return values;
  }

  cuda::Code launchPacked(const std::string &kernel, const Shape &shape, void **arguments) const;

  template <typename... Arguments>
  cuda::Code launch(const std::string &kernel, const Shape &shape, Arguments... arguments) const {
    void *pointers[] = {&arguments..., nullptr};
    return launchPacked(kernel, shape, pointers);
  }

  template <typename... Arguments>
  void run(const std::string &kernel, const Shape &shape, Arguments... arguments) const {
    check(launch(kernel, shape, arguments...));
  }

private:
  void open();

  std::unique_ptr<Simulator> simulator_;
  const cuda::Driver *driver_ = nullptr;
  cuda::ModuleHandle module_ = nullptr;
  std::vector<cuda::DevicePointer> allocations_;
};

/// A module with one kernel, `probe`, whose body begins on kFirstBodyLine.
///
/// The body has `%t`, the thread's index, and `%block`; `%data`, the kernel's one parameter, and
/// `%mine`, the thread's own word of it; `%tile`, 1024 bytes of shared memory, and `%slot`, the
/// thread's own word of that; and the free registers `%r0` to `%r7`, `%a` (64 bits), `%p` and `%q`.
std::string probeModule(const std::string &body);
constexpr unsigned kFirstBodyLine = 10;

} // namespace nf::sim::test
