nf_add_unittest(PTXTests
  SOURCES
    AssemblerTest.cpp AttentionTest.cpp CountTest.cpp Harness.cpp LayerTest.cpp MathTest.cpp
    Ptxas.cpp ResultTest.cpp ScheduleTest.cpp
  DEPS NFEvaluate NFJit)
target_compile_options(PTXTests PRIVATE -O1) # The harness visits every element.
target_compile_definitions(PTXTests PRIVATE
  NF_KERNELS="${CMAKE_CURRENT_SOURCE_DIR}/Inputs/kernels.fuse")

nf_add_unittest(PTXProductTests MLIR
  SOURCES ../../Simulator/Gpu.cpp ProductHarness.cpp ProductTest.cpp Ptxas.cpp
  DEPS NFRuntime NFSimulator NFTargetPTX)

find_program(NF_PTXAS ptxas HINTS /usr/local/cuda/bin)
set_property(SOURCE Ptxas.cpp PROPERTY COMPILE_DEFINITIONS NF_PTXAS="${NF_PTXAS}")
