// Holds the declarations in Driver.h to NVIDIA's cuda.h. Most of this is checked by compiling.
#include "normfuse/Runtime/CUDA/Driver.h"

#include <cuda.h>
#include <gtest/gtest.h>

#if CUDA_VERSION >= 13000
// Drivers still export it, but this header declares it only for NVIDIA's own builds.
extern "C" CUresult cuStreamGetCaptureInfo_v2( // NOLINT(readability-identifier-naming)
    CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, const CUgraphNode **, size_t *);
#endif

namespace nf::cuda {
namespace {

/// The type of cuda.h that one of ours stands for.
template <typename T>
struct Native {
  using Type = T;
};
template <typename T>
using NativeOf = typename Native<T>::Type;

template <typename T>
struct Native<T *> {
  using Type = NativeOf<T> *;
};
template <typename T>
struct Native<const T> {
  using Type = const NativeOf<T>;
};
template <typename Result, typename... Parameters>
struct Native<Result(Parameters...)> {
  using Type = NativeOf<Result>(NativeOf<Parameters>...);
};

#define STANDS_FOR(Ours, Theirs)                                                                   \
  static_assert(sizeof(Ours) == sizeof(Theirs) && alignof(Ours) == alignof(Theirs));               \
  template <>                                                                                      \
  struct Native<Ours> {                                                                            \
    using Type = Theirs;                                                                           \
  }

STANDS_FOR(Code, CUresult);
STANDS_FOR(ContextHandle, CUcontext);
STANDS_FOR(ModuleHandle, CUmodule);
STANDS_FOR(FunctionHandle, CUfunction);
STANDS_FOR(StreamHandle, CUstream);
STANDS_FOR(EventHandle, CUevent);
STANDS_FOR(GraphHandle, CUgraph);
STANDS_FOR(GraphNodeHandle, CUgraphNode);
STANDS_FOR(KernelNodeParameters, CUDA_KERNEL_NODE_PARAMS);
STANDS_FOR(GraphExecHandle, CUgraphExec);
STANDS_FOR(DeviceAttribute, CUdevice_attribute);
STANDS_FOR(FunctionAttribute, CUfunction_attribute);
STANDS_FOR(PointerAttribute, CUpointer_attribute);
STANDS_FOR(JitOption, CUjit_option);
STANDS_FOR(CaptureStatus, CUstreamCaptureStatus);
STANDS_FOR(CaptureMode, CUstreamCaptureMode);
STANDS_FOR(LaunchAttribute, CUlaunchAttribute);
STANDS_FOR(LaunchConfig, CUlaunchConfig);
STANDS_FOR(TensorMapType, CUtensorMapDataType);
STANDS_FOR(TensorMapInterleave, CUtensorMapInterleave);
STANDS_FOR(TensorMapSwizzle, CUtensorMapSwizzle);
STANDS_FOR(TensorMapPromotion, CUtensorMapL2promotion);
STANDS_FOR(TensorMapFill, CUtensorMapFloatOOBfill);

// CUDA 13 doubled this alignment.
static_assert(sizeof(EncodedTensorMap) == sizeof(CUtensorMap) &&
              alignof(EncodedTensorMap) >= alignof(CUtensorMap));
template <>
struct Native<EncodedTensorMap> {
  using Type = CUtensorMap;
};

#define CHECK_SIGNATURE(member, symbol, parameters)                                                \
  static_assert(std::is_same_v<NativeOf<Code parameters>, decltype(symbol)>, #symbol);
NF_CUDA_DRIVER_CALLS(CHECK_SIGNATURE)

static_assert(offsetof(LaunchAttribute, clusterDim) ==
              offsetof(CUlaunchAttribute, value.clusterDim));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, sharedBytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attributeCount) == offsetof(CUlaunchConfig, numAttrs));
static_assert(offsetof(KernelNodeParameters, sharedBytes) ==
              offsetof(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes));
static_assert(offsetof(KernelNodeParameters, parameters) ==
              offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams));

#define SAME(ours, theirs) static_assert(static_cast<int>(ours) == (theirs))

SAME(Code::Success, CUDA_SUCCESS);
SAME(Code::InvalidValue, CUDA_ERROR_INVALID_VALUE);
SAME(Code::OutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME(Code::NotInitialized, CUDA_ERROR_NOT_INITIALIZED);
SAME(Code::Deinitialized, CUDA_ERROR_DEINITIALIZED);
SAME(Code::NoDevice, CUDA_ERROR_NO_DEVICE);
SAME(Code::InvalidDevice, CUDA_ERROR_INVALID_DEVICE);
SAME(Code::InvalidContext, CUDA_ERROR_INVALID_CONTEXT);
SAME(Code::NoBinaryForGpu, CUDA_ERROR_NO_BINARY_FOR_GPU);
SAME(Code::InvalidPtx, CUDA_ERROR_INVALID_PTX);
SAME(Code::UnsupportedPtxVersion, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
SAME(Code::InvalidHandle, CUDA_ERROR_INVALID_HANDLE);
SAME(Code::IllegalState, CUDA_ERROR_ILLEGAL_STATE);
SAME(Code::NotFound, CUDA_ERROR_NOT_FOUND);
SAME(Code::IllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS);
SAME(Code::LaunchOutOfResources, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
SAME(Code::LaunchTimeout, CUDA_ERROR_LAUNCH_TIMEOUT);
SAME(Code::IllegalInstruction, CUDA_ERROR_ILLEGAL_INSTRUCTION);
SAME(Code::MisalignedAddress, CUDA_ERROR_MISALIGNED_ADDRESS);
SAME(Code::LaunchFailed, CUDA_ERROR_LAUNCH_FAILED);
SAME(Code::NotSupported, CUDA_ERROR_NOT_SUPPORTED);
SAME(Code::StreamCaptureUnsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
SAME(Code::StreamCaptureInvalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
SAME(Code::InvalidClusterSize, CUDA_ERROR_INVALID_CLUSTER_SIZE);

SAME(DeviceAttribute::MaxThreadsPerBlock, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
SAME(DeviceAttribute::MaxBlockDimX, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X);
SAME(DeviceAttribute::MaxBlockDimY, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y);
SAME(DeviceAttribute::MaxBlockDimZ, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z);
SAME(DeviceAttribute::MaxGridDimX, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
SAME(DeviceAttribute::MaxGridDimY, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
SAME(DeviceAttribute::MaxGridDimZ, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z);
SAME(DeviceAttribute::MaxSharedMemoryPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
SAME(DeviceAttribute::WarpSize, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
SAME(DeviceAttribute::MultiprocessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME(DeviceAttribute::L2CacheSize, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
SAME(DeviceAttribute::MaxThreadsPerMultiprocessor,
     CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
SAME(DeviceAttribute::ComputeCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(DeviceAttribute::ComputeCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME(DeviceAttribute::MaxSharedMemoryPerMultiprocessor,
     CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
SAME(DeviceAttribute::MaxRegistersPerMultiprocessor,
     CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
SAME(DeviceAttribute::MaxSharedMemoryPerBlockOptin,
     CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
SAME(DeviceAttribute::MaxBlocksPerMultiprocessor,
     CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
SAME(DeviceAttribute::PageableMemoryAccess, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS);
SAME(DeviceAttribute::ClusterLaunch, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);

SAME(FunctionAttribute::MaxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
SAME(FunctionAttribute::SharedSizeBytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
SAME(FunctionAttribute::LocalSizeBytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
SAME(FunctionAttribute::MaxDynamicSharedSizeBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME(FunctionAttribute::NonPortableClusterSizeAllowed,
     CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);

SAME(PointerAttribute::Context, CU_POINTER_ATTRIBUTE_CONTEXT);
SAME(PointerAttribute::MemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME(PointerAttribute::DeviceOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(PointerAttribute::RangeStart, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME(PointerAttribute::RangeSize, CU_POINTER_ATTRIBUTE_RANGE_SIZE);

SAME(MemoryType::Host, CU_MEMORYTYPE_HOST);
SAME(MemoryType::Device, CU_MEMORYTYPE_DEVICE);
SAME(MemoryType::Unified, CU_MEMORYTYPE_UNIFIED);

SAME(JitOption::ErrorLogBuffer, CU_JIT_ERROR_LOG_BUFFER);
SAME(JitOption::ErrorLogBufferSizeBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);

SAME(CaptureStatus::None, CU_STREAM_CAPTURE_STATUS_NONE);
SAME(CaptureStatus::Active, CU_STREAM_CAPTURE_STATUS_ACTIVE);
SAME(CaptureStatus::Invalidated, CU_STREAM_CAPTURE_STATUS_INVALIDATED);

SAME(CaptureMode::Global, CU_STREAM_CAPTURE_MODE_GLOBAL);
SAME(CaptureMode::ThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
SAME(CaptureMode::Relaxed, CU_STREAM_CAPTURE_MODE_RELAXED);

SAME(LaunchAttributeId::ClusterDimension, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);

SAME(TensorMapType::U8, CU_TENSOR_MAP_DATA_TYPE_UINT8);
SAME(TensorMapType::U16, CU_TENSOR_MAP_DATA_TYPE_UINT16);
SAME(TensorMapType::U32, CU_TENSOR_MAP_DATA_TYPE_UINT32);
SAME(TensorMapType::I32, CU_TENSOR_MAP_DATA_TYPE_INT32);
SAME(TensorMapType::U64, CU_TENSOR_MAP_DATA_TYPE_UINT64);
SAME(TensorMapType::I64, CU_TENSOR_MAP_DATA_TYPE_INT64);
SAME(TensorMapType::F16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
SAME(TensorMapType::F32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32);
SAME(TensorMapType::F64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64);
SAME(TensorMapType::BF16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16);
SAME(TensorMapType::F32Flushed, CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ);
SAME(TensorMapType::TF32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
SAME(TensorMapType::TF32Flushed, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ);

SAME(TensorMapInterleave::None, CU_TENSOR_MAP_INTERLEAVE_NONE);
SAME(TensorMapInterleave::Bytes16, CU_TENSOR_MAP_INTERLEAVE_16B);
SAME(TensorMapInterleave::Bytes32, CU_TENSOR_MAP_INTERLEAVE_32B);

SAME(TensorMapSwizzle::None, CU_TENSOR_MAP_SWIZZLE_NONE);
SAME(TensorMapSwizzle::Bytes32, CU_TENSOR_MAP_SWIZZLE_32B);
SAME(TensorMapSwizzle::Bytes64, CU_TENSOR_MAP_SWIZZLE_64B);
SAME(TensorMapSwizzle::Bytes128, CU_TENSOR_MAP_SWIZZLE_128B);

SAME(TensorMapPromotion::None, CU_TENSOR_MAP_L2_PROMOTION_NONE);
SAME(TensorMapPromotion::Bytes64, CU_TENSOR_MAP_L2_PROMOTION_L2_64B);
SAME(TensorMapPromotion::Bytes128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
SAME(TensorMapPromotion::Bytes256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B);

SAME(TensorMapFill::Zero, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
SAME(TensorMapFill::NaN, CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA);

TEST(Driver, FindsEverySymbolInTheToolkitsStubLibrary) {
  Driver driver;
  EXPECT_EQ(loadDriver(NF_CUDA_STUB, driver), "");
}

} // namespace
} // namespace nf::cuda
