nf_add_unittest(SimulatorTests
  SOURCES
    CopyTest.cpp CountTest.cpp DriverTest.cpp FaultTest.cpp Gpu.cpp InstructionTest.cpp
    KernelTest.cpp MachineTest.cpp MatrixTest.cpp PipelineTest.cpp Toolkit.cpp TritonTest.cpp
  DEPS NFSimulator NFRuntime)

# Without the CUDA toolkit, the tests that need it are skipped.
find_package(CUDAToolkit 12 QUIET)
set(toolkit "")
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  set(toolkit ${CUDAToolkit_BIN_DIR})
endif()
set_property(SOURCE Toolkit.cpp PROPERTY COMPILE_DEFINITIONS
  NF_CUDA_BIN="${toolkit}" NF_TEST_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}"
  NF_PYTHON="${Python_EXECUTABLE}" NF_TRITON_OUTPUT="${CMAKE_CURRENT_BINARY_DIR}/triton")
if(TARGET CUDA::cuda_driver)
  target_sources(SimulatorTests PRIVATE DriverHeaderTest.cpp)
  target_include_directories(SimulatorTests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_source_files_properties(DriverHeaderTest.cpp PROPERTIES COMPILE_DEFINITIONS
    "NF_CUDA_STUB=\"${CUDA_cuda_driver_LIBRARY}\"")
endif()
