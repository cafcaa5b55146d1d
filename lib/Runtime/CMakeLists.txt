nf_add_library(NFRuntime
  SOURCES
    Binding.cpp Bundle.cpp BundleFormat.cpp Constant.cpp Device.cpp Explanation.cpp Files.cpp
    Function.cpp IndexRange.cpp Kernel.cpp Latch.cpp Plan.cpp TensorView.cpp Warnings.cpp
    Workspace.cpp
    C/Handles.cpp
    CPU/CPUBackend.cpp CPU/Features.cpp CPU/ObjectLoader.cpp CPU/ThreadPool.cpp
    CUDA/Card.cpp CUDA/Comparison.cpp CUDA/Driver.cpp CUDA/Graph.cpp CUDA/Launcher.cpp
    CUDA/SimulatorBackend.cpp CUDA/TensorMaps.cpp
    Guard/Guard.cpp Guard/HostCall.cpp Guard/Verdict.cpp
    Tape/Backward.cpp Tape/Pool.cpp Tape/Profile.cpp Tape/Recording.cpp
    Tape/Replay.cpp Tape/Tape.cpp Tape/Variable.cpp
  DEPS NFSupport NFSimulator Threads::Threads ${CMAKE_DL_LIBS})

# The C functions hold no state, so the operators' library can export them too.
add_library(NFCAPI OBJECT C/CAPI.cpp C/Dense.cpp C/Executor.cpp)
target_link_libraries(NFCAPI PUBLIC NFRuntime)

nf_objects_of(objects NFCAPI)
nf_add_shared_library(runtime
  DESCRIPTION "Runs normfuse's bundles, with no LLVM"
  OBJECTS ${objects}
  HEADERS
    Frontend/Signature.h Runtime/Bundle.h Runtime/CAPI.h Runtime/CPU/Image.h
    Runtime/CPU/ThreadPool.h Runtime/CUDA/Driver.h Runtime/Call.h Runtime/Constant.h
    Runtime/Device.h Runtime/Explanation.h Runtime/Files.h Runtime/Function.h Runtime/IndexRange.h
    Runtime/Kernel.h Runtime/Latch.h Runtime/Plan.h Runtime/Profile.h Runtime/Program.h
    Runtime/Tape.h Runtime/TensorView.h Runtime/Variable.h Runtime/Warnings.h Simulator/Simulator.h
    Support/Condition.h Support/DType.h Support/Interruption.h Support/Layout.h Support/Size.h
    Support/Status.h
  API
    Argument Buffer Bundle Call Constant Device DeviceInfo Explanation Function IndexRange
    Interruption Kernel Layout Plan Profile Pullback Size SmallFloat Tape Tensor TensorView ThreadPool Variable
    addressSymbol agrees byteWidth denseLike findDisagreement floatTensorsOf floorDiv isDense
    isLatchedOff latchOff latchOffIfRefused loadElement max min nameOf operator* operator+
    parseDType positionOf product readWholeFile replaceFile resetLatch roundTo setThreadCount
    setWarningHandler storeElement str strideSymbol warn
    cpu::checkFeatures cpu::loadObject cuda::Driver cuda::loadDriver cuda::systemDriver
    sim::LaunchCounts sim::Simulator
  INTERNAL
    SizeFacts SizeReader SizeSolver assumeCacheBuffers bind bindPlacement bindPlacements c
    checkHeadroom checkScalar describe runChecks usualCotangentType)
target_link_libraries(normfuse_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# The names of file-local symbols would be an eighth of its size.
target_link_options(normfuse_runtime PRIVATE $<$<CONFIG:Release>:LINKER:--discard-all>)

# The same library for users of its C++ headers. Those of the C ABI keep their own standard.
add_library(normfuse_runtime_cxx INTERFACE)
add_library(normfuse::runtime_cxx ALIAS normfuse_runtime_cxx)
set_target_properties(normfuse_runtime_cxx PROPERTIES EXPORT_NAME runtime_cxx)
target_link_libraries(normfuse_runtime_cxx INTERFACE normfuse_runtime)
target_compile_features(normfuse_runtime_cxx INTERFACE cxx_std_20)
install(TARGETS normfuse_runtime_cxx EXPORT normfuse-runtime)
