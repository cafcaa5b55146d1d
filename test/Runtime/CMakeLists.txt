nf_add_unittest(RuntimeTests
  SOURCES
    BundleTest.cpp CAPITest.cpp CUDATest.cpp CallTest.cpp ComparisonTest.cpp FallbackTest.cpp
    TensorMapTest.cpp ThreadPoolTest.cpp
  DEPS NFCAPI)
target_include_directories(RuntimeTests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_compile_definitions(RuntimeTests PRIVATE NF_TEST_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/Inputs")
