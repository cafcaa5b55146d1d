// The part of the CUDA driver API that normfuse uses, declared without cuda.h.
// libcuda and the simulator both fill the same table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace nf::cuda {

using DeviceHandle = int;
using DevicePointer = unsigned long long;
using ContextHandle = struct OpaqueContext *;
using ModuleHandle = struct OpaqueModule *;
using FunctionHandle = struct OpaqueFunction *;
using StreamHandle = struct OpaqueStream *;
using EventHandle = struct OpaqueEvent *;
using GraphHandle = struct OpaqueGraph *;
using GraphNodeHandle = struct OpaqueGraphNode *;
using GraphExecHandle = struct OpaqueGraphExec *;

// NOLINTBEGIN(performance-enum-size): the widths are the driver's ABI.

/// CUresult. A driver may return values that are not listed.
enum class Code : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  Deinitialized = 4,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidContext = 201,
  NoBinaryForGpu = 209,
  InvalidPtx = 218,
  UnsupportedPtxVersion = 222,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  IllegalAddress = 700,
  LaunchOutOfResources = 701,
  LaunchTimeout = 702,
  IllegalInstruction = 715,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  NotSupported = 801,
  StreamCaptureUnsupported = 900,
  StreamCaptureInvalidated = 901,
  InvalidClusterSize = 912,
};

enum class DeviceAttribute : int {
  MaxThreadsPerBlock = 1,
  MaxBlockDimX = 2,
  MaxBlockDimY = 3,
  MaxBlockDimZ = 4,
  MaxGridDimX = 5,
  MaxGridDimY = 6,
  MaxGridDimZ = 7,
  MaxSharedMemoryPerBlock = 8,
  WarpSize = 10,
  MultiprocessorCount = 16,
  L2CacheSize = 38,
  MaxThreadsPerMultiprocessor = 39,
  ComputeCapabilityMajor = 75,
  ComputeCapabilityMinor = 76,
  MaxSharedMemoryPerMultiprocessor = 81,
  MaxRegistersPerMultiprocessor = 82,
  PageableMemoryAccess = 88,
  MaxSharedMemoryPerBlockOptin = 97,
  MaxBlocksPerMultiprocessor = 106,
  ClusterLaunch = 120,
};

enum class FunctionAttribute : int {
  MaxThreadsPerBlock = 0,
  SharedSizeBytes = 1,
  LocalSizeBytes = 3,
  MaxDynamicSharedSizeBytes = 8,
  NonPortableClusterSizeAllowed = 14,
};

/// Each comment gives the type that pointerGetAttribute writes.
enum class PointerAttribute : int {
  Context = 1,       // ContextHandle
  MemoryType = 2,    // MemoryType
  DeviceOrdinal = 9, // int
  RangeStart = 11,   // DevicePointer
  RangeSize = 12,    // size_t
};

enum class MemoryType : unsigned { Host = 1, Device = 2, Unified = 4 };

/// A size is passed as the option's pointer value itself.
enum class JitOption : int { ErrorLogBuffer = 5, ErrorLogBufferSizeBytes = 6 };

enum class CaptureStatus : int { None = 0, Active = 1, Invalidated = 2 };
enum class CaptureMode : int { Global = 0, ThreadLocal = 1, Relaxed = 2 };
enum class LaunchAttributeId : int { ClusterDimension = 4 };

enum class TensorMapType : int {
  U8 = 0,
  U16 = 1,
  U32 = 2,
  I32 = 3,
  U64 = 4,
  I64 = 5,
  F16 = 6,
  F32 = 7,
  F64 = 8,
  BF16 = 9,
  F32Flushed = 10,
  TF32 = 11,
  TF32Flushed = 12,
};
enum class TensorMapInterleave : int { None = 0, Bytes16 = 1, Bytes32 = 2 };
enum class TensorMapSwizzle : int { None = 0, Bytes32 = 1, Bytes64 = 2, Bytes128 = 3 };
/// How much the L2 cache fetches at once.
enum class TensorMapPromotion : int { None = 0, Bytes64 = 1, Bytes128 = 2, Bytes256 = 3 };
/// What a load gives outside the tensor.
enum class TensorMapFill : int { Zero = 0, NaN = 1 };

// NOLINTEND(performance-enum-size)

inline constexpr unsigned kMaxTensorMapRank = 5;

/// CUtensorMap.
struct alignas(128) EncodedTensorMap {
  uint64_t opaque[16];
};

struct Dim3 {
  unsigned x = 1, y = 1, z = 1;

  uint64_t volume() const { return uint64_t{x} * y * z; }
  bool operator==(const Dim3 &) const = default;
};

/// CUlaunchAttribute, with the one member of its 64-byte union that is used.
struct LaunchAttribute {
  LaunchAttributeId id = LaunchAttributeId::ClusterDimension;
  alignas(8) Dim3 clusterDim;
  char restOfUnion[64 - sizeof(Dim3)] = {};
};

/// CUlaunchConfig.
struct LaunchConfig {
  Dim3 grid, block;
  unsigned sharedBytes = 0;
  StreamHandle stream = nullptr;
  LaunchAttribute *attributes = nullptr;
  unsigned attributeCount = 0;
};

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNodeParameters {
  FunctionHandle function = nullptr;
  Dim3 grid, block;
  unsigned sharedBytes = 0;
  void **parameters = nullptr, **extra = nullptr;
  /// Ignored, since there is a function.
  void *libraryKernel = nullptr;
  ContextHandle context = nullptr;
};

/// X(member, exported symbol, parameters). Every symbol is in drivers for CUDA
/// 12.0 and later, and every call returns a Code.
// clang-format off
#define NF_CUDA_DRIVER_CALLS(X)                                                \
  X(init, cuInit, (unsigned flags))                                            \
  X(driverGetVersion, cuDriverGetVersion, (int *version))                      \
  X(getErrorName, cuGetErrorName, (Code, const char **name))                   \
  X(getErrorString, cuGetErrorString, (Code, const char **text))               \
  X(deviceGetCount, cuDeviceGetCount, (int *count))                            \
  X(deviceGet, cuDeviceGet, (DeviceHandle *, int ordinal))                     \
  X(deviceGetName, cuDeviceGetName, (char *name, int size, DeviceHandle))      \
  X(deviceGetAttribute, cuDeviceGetAttribute,                                  \
    (int *value, DeviceAttribute, DeviceHandle))                               \
  X(primaryCtxRetain, cuDevicePrimaryCtxRetain,                                \
    (ContextHandle *, DeviceHandle))                                           \
  X(primaryCtxRelease, cuDevicePrimaryCtxRelease_v2, (DeviceHandle))           \
  X(ctxGetCurrent, cuCtxGetCurrent, (ContextHandle *))                         \
  X(ctxPushCurrent, cuCtxPushCurrent_v2, (ContextHandle))                      \
  X(ctxPopCurrent, cuCtxPopCurrent_v2, (ContextHandle *))                      \
  X(ctxGetDevice, cuCtxGetDevice, (DeviceHandle *))                            \
  X(ctxGetId, cuCtxGetId, (ContextHandle, unsigned long long *id))             \
  X(pointerGetAttribute, cuPointerGetAttribute,                                \
    (void *value, PointerAttribute, DevicePointer))                            \
  X(moduleLoadDataEx, cuModuleLoadDataEx,                                      \
    (ModuleHandle *, const void *image, unsigned optionCount,                  \
     JitOption *options, void **values))                                       \
  X(moduleUnload, cuModuleUnload, (ModuleHandle))                              \
  X(moduleGetFunction, cuModuleGetFunction,                                    \
    (FunctionHandle *, ModuleHandle, const char *name))                        \
  X(funcGetAttribute, cuFuncGetAttribute,                                      \
    (int *value, FunctionAttribute, FunctionHandle))                           \
  X(funcSetAttribute, cuFuncSetAttribute,                                      \
    (FunctionHandle, FunctionAttribute, int value))                            \
  X(occupancyMaxActiveBlocks, cuOccupancyMaxActiveBlocksPerMultiprocessor,     \
    (int *blocks, FunctionHandle, int blockSize, size_t dynamicSharedBytes))   \
  X(launchKernel, cuLaunchKernel,                                              \
    (FunctionHandle, unsigned gridX, unsigned gridY, unsigned gridZ,           \
     unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,  \
     StreamHandle, void **parameters, void **extra))                           \
  X(launchKernelEx, cuLaunchKernelEx,                                          \
    (const LaunchConfig *, FunctionHandle, void **parameters, void **extra))   \
  X(memAlloc, cuMemAlloc_v2, (DevicePointer *, size_t bytes))                  \
  X(memFree, cuMemFree_v2, (DevicePointer))                                    \
  X(memcpyHtoD, cuMemcpyHtoD_v2, (DevicePointer, const void *, size_t bytes))  \
  X(memcpyDtoH, cuMemcpyDtoH_v2, (void *, DevicePointer, size_t bytes))        \
  X(memcpyDtoDAsync, cuMemcpyDtoDAsync_v2,                                     \
    (DevicePointer to, DevicePointer from, size_t bytes, StreamHandle))        \
  X(memsetD8Async, cuMemsetD8Async,                                            \
    (DevicePointer, unsigned char value, size_t bytes, StreamHandle))          \
  X(streamCreate, cuStreamCreate, (StreamHandle *, unsigned flags))            \
  X(streamDestroy, cuStreamDestroy_v2, (StreamHandle))                         \
  X(streamGetCtx, cuStreamGetCtx, (StreamHandle, ContextHandle *))             \
  X(streamSynchronize, cuStreamSynchronize, (StreamHandle))                    \
  X(streamIsCapturing, cuStreamIsCapturing, (StreamHandle, CaptureStatus *))   \
  X(threadExchangeCaptureMode, cuThreadExchangeStreamCaptureMode,              \
    (CaptureMode *))                                                           \
  X(streamBeginCapture, cuStreamBeginCapture_v2, (StreamHandle, CaptureMode))  \
  X(streamEndCapture, cuStreamEndCapture, (StreamHandle, GraphHandle *))       \
  X(streamGetCaptureInfo, cuStreamGetCaptureInfo_v2,                           \
    (StreamHandle, CaptureStatus *, uint64_t *id, GraphHandle *,               \
     const GraphNodeHandle **dependencies, size_t *count))                     \
  X(graphExecKernelNodeSetParams, cuGraphExecKernelNodeSetParams_v2,           \
    (GraphExecHandle, GraphNodeHandle, const KernelNodeParameters *))          \
  X(graphInstantiate, cuGraphInstantiateWithFlags,                             \
    (GraphExecHandle *, GraphHandle, unsigned long long flags))                \
  X(graphLaunch, cuGraphLaunch, (GraphExecHandle, StreamHandle))               \
  X(graphExecDestroy, cuGraphExecDestroy, (GraphExecHandle))                   \
  X(graphDestroy, cuGraphDestroy, (GraphHandle))                               \
  X(eventCreate, cuEventCreate, (EventHandle *, unsigned flags))               \
  X(eventDestroy, cuEventDestroy_v2, (EventHandle))                            \
  X(eventRecord, cuEventRecord, (EventHandle, StreamHandle))                   \
  X(eventSynchronize, cuEventSynchronize, (EventHandle))                       \
  X(eventElapsedTime, cuEventElapsedTime,                                      \
    (float *milliseconds, EventHandle start, EventHandle end))                 \
  X(tensorMapEncodeTiled, cuTensorMapEncodeTiled,                              \
    (EncodedTensorMap *, TensorMapType, uint32_t rank, void *address,          \
     const uint64_t *sizes, const uint64_t *byteStrides, const uint32_t *box,  \
     const uint32_t *elementStrides, TensorMapInterleave, TensorMapSwizzle,    \
     TensorMapPromotion, TensorMapFill))                                       \
  X(memcpyHtoDAsync, cuMemcpyHtoDAsync_v2,                                     \
    (DevicePointer, const void *, size_t bytes, StreamHandle))                 \
  X(memcpyDtoHAsync, cuMemcpyDtoHAsync_v2,                                     \
    (void *, DevicePointer, size_t bytes, StreamHandle))
// clang-format on

/// The driver's entry points. A test may copy a table and replace some.
struct Driver {
  // NOLINTBEGIN(bugprone-macro-parentheses)
#define NF_CUDA_MEMBER(member, symbol, parameters) std::function<Code parameters> member;
  NF_CUDA_DRIVER_CALLS(NF_CUDA_MEMBER)
#undef NF_CUDA_MEMBER
  // NOLINTEND(bugprone-macro-parentheses)

  /// Why this thread's last call failed, beyond its code. Null for libcuda.
  std::function<std::string()> lastErrorDetail;

  /// "CUDA_ERROR_...: the driver's text", then the detail if there is one.
  std::string describe(Code code) const;
};

/// Fills `driver` from a shared library, which stays open. Returns why that
/// failed, or an empty string. Does not call `init`.
std::string loadDriver(const char *library, Driver &driver);

/// libcuda.so.1, opened and initialised once for the process; or null, with the
/// reason in `error`.
const Driver *systemDriver(std::string &error);

} // namespace nf::cuda
