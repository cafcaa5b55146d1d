nf_add_library(NFRuntime
  SOURCES
    Binding.cpp Bundle.cpp BundleFormat.cpp Constant.cpp Device.cpp Explanation.cpp Files.cpp
    Function.cpp IndexRange.cpp Kernel.cpp Latch.cpp Plan.cpp TensorView.cpp Warnings.cpp
    Workspace.cpp
    CPU/CPUBackend.cpp CPU/Features.cpp CPU/ObjectLoader.cpp CPU/ThreadPool.cpp
    CUDA/Card.cpp CUDA/Comparison.cpp CUDA/Driver.cpp CUDA/Graph.cpp CUDA/Launcher.cpp
    CUDA/SimulatorBackend.cpp CUDA/TensorMaps.cpp
    Guard/Guard.cpp Guard/HostCall.cpp Guard/Verdict.cpp
    Tape/Backward.cpp Tape/Pool.cpp Tape/Profile.cpp Tape/Recording.cpp
    Tape/Replay.cpp Tape/Tape.cpp Tape/Variable.cpp
  DEPS NFSupport NFSimulator Threads::Threads ${CMAKE_DL_LIBS})

add_library(NFCAPI OBJECT C/CAPI.cpp C/Executor.cpp C/Handles.cpp)
target_link_libraries(NFCAPI PUBLIC NFRuntime)
set_target_properties(NFCAPI PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# A shared library that exports C functions alone: the runtime's, and those of the given sources.
# It is never unloaded, since the pool's threads run its code.
function(nf_add_c_library name)
  add_library(${name} SHARED ${ARGN})
  target_link_libraries(${name} PRIVATE NFCAPI)
  set_target_properties(${name} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_link_options(${name} PRIVATE
    LINKER:--exclude-libs,ALL LINKER:-z,defs LINKER:-z,nodelete)
endfunction()

nf_add_c_library(normfuse_runtime)
