nf_add_unittest(TapeTests
  SOURCES BackwardTest.cpp GuardTest.cpp IndexTest.cpp MistakeTest.cpp PinnedTest.cpp
          PoolTest.cpp ProfileTest.cpp ReplayTest.cpp
  DEPS NFEvaluate NFJit)
target_include_directories(TapeTests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_compile_definitions(TapeTests PRIVATE NF_TEST_INPUTS="${PROJECT_SOURCE_DIR}/test/Runtime/Inputs")
set_source_files_properties(IndexTest.cpp PROPERTIES
  COMPILE_DEFINITIONS NF_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
