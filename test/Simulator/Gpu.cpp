#include "Gpu.h"

namespace nf::sim::test {

using cuda::Code;

bool hasCard() {
  std::string error;
  const cuda::Driver *driver = cuda::systemDriver(error);
  int major = 0;
  if (driver)
    driver->deviceGetAttribute(&major, cuda::DeviceAttribute::ComputeCapabilityMajor, 0);
  return major >= 9;
}

std::vector<Venue> venues() {
  std::vector<Venue> all{Venue::InOrder, Venue::Shuffled};
  if (hasCard())
    all.push_back(Venue::Card);
  return all;
}

std::string nameOfVenue(const testing::TestParamInfo<Venue> &info) {
  constexpr const char *kNames[] = {"InOrder", "Shuffled", "Card"};
  return kNames[static_cast<int>(info.param)];
}

Gpu::Gpu(const Options &options) : simulator_(std::make_unique<Simulator>(options)) { open(); }

Gpu::Gpu(Venue venue) {
  if (venue != Venue::Card)
    simulator_ = std::make_unique<Simulator>(Options{.seed = venue == Venue::Shuffled ? 7U : 0U});
  open();
}

void Gpu::open() {
  std::string error;
  driver_ = simulator_ ? &simulator_->driver() : cuda::systemDriver(error);
  cuda::ContextHandle context = nullptr;
  check(driver_->init(0));
  check(driver_->primaryCtxRetain(&context, 0));
  check(driver_->ctxPushCurrent(context));
}

// The context stays retained, since a card takes a long time to make another.
Gpu::~Gpu() {
  for (cuda::DevicePointer pointer : allocations_)
    driver_->memFree(pointer);
  driver_->ctxPopCurrent(nullptr);
}

void Gpu::check(Code code) const { EXPECT_EQ(code, Code::Success) << driver_->describe(code); }

Code Gpu::load(const std::string &ptx) {
  return driver_->moduleLoadDataEx(&module_, ptx.c_str(), 0, nullptr, nullptr);
}

cuda::FunctionHandle Gpu::function(const std::string &name) const {
  cuda::FunctionHandle function = nullptr;
  check(driver_->moduleGetFunction(&function, module_, name.c_str()));
  return function;
}

void Gpu::allowSharedBytes(const std::string &kernel, unsigned bytes) const {
  check(driver_->funcSetAttribute(function(kernel),
                                  cuda::FunctionAttribute::MaxDynamicSharedSizeBytes,
                                  static_cast<int>(bytes)));
}

Code Gpu::encode(cuda::EncodedTensorMap &map, cuda::DevicePointer data,
                 const Tiling &tiling) const {
  // A card's driver wants an array even where it reads nothing.
  std::vector<uint64_t> strides = tiling.byteStrides;
  strides.push_back(0);
  return driver_->tensorMapEncodeTiled(
      &map, tiling.type, tiling.sizes.size(), reinterpret_cast<void *>(data), tiling.sizes.data(),
      strides.data(), tiling.box.data(), tiling.elementStrides.data(), tiling.interleave,
      tiling.swizzle, cuda::TensorMapPromotion::None, tiling.fill);
}

cuda::DevicePointer Gpu::allocate(size_t bytes) {
  check(driver_->memAlloc(&allocations_.emplace_back(), bytes));
  return allocations_.back();
}

Code Gpu::launchPacked(const std::string &kernel, const Shape &shape, void **arguments) const {
  cuda::LaunchAttribute cluster{.clusterDim = {shape.cluster}};
  cuda::LaunchConfig config{shape.grid, shape.block, shape.sharedBytes,
                            nullptr,    &cluster,    shape.cluster != 0 ? 1U : 0U};
  return driver_->launchKernelEx(&config, function(kernel), arguments, nullptr);
}

std::string probeModule(const std::string &body) {
  std::string target = body.find("wgmma") == std::string::npos ? "sm_90" : "sm_90a";
  return ".version 8.0\n.target " + target + R"(
.address_size 64
.extern .shared .align 16 .b8 dynamic[];
.visible .entry probe(.param .u64 data) {
  .reg .b32 %t, %block, %tile, %slot, %r<8>; .reg .b64 %data, %mine, %a; .reg .pred %p, %q;
  .shared .align 16 .b8 tile[1024]; mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x;
  ld.param.u64 %data, [data]; mad.wide.u32 %mine, %t, 4, %data;
  mov.u32 %tile, tile; mad.lo.u32 %slot, %t, 4, %tile;
)" + body +
         "\n  ret;\n}\n";
}

} // namespace nf::sim::test
