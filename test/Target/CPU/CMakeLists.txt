nf_add_unittest(CPUTests MLIR
  SOURCES
    AxesTest.cpp ChainTest.cpp Harness.cpp KernelTest.cpp ProductScheduleTest.cpp ProductTest.cpp
    ScheduleTest.cpp
  DEPS NFTargetCPU NFRuntime)
target_include_directories(CPUTests PRIVATE ${PROJECT_SOURCE_DIR}/lib)
