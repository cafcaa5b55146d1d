# One plain loop, twice: without the last flag, `sqrt` keeps a compiler from using vectors.
add_library(plain-stream OBJECT plain_stream.cpp)
target_compile_options(plain-stream PRIVATE -O3 -march=native)
target_compile_definitions(plain-stream PRIVATE SAMPLE=plainSample)
add_library(vector-stream OBJECT plain_stream.cpp)
target_compile_options(vector-stream PRIVATE -O3 -march=native -fno-math-errno)
target_compile_definitions(vector-stream PRIVATE SAMPLE=vectorSample)

add_library(peak-flops OBJECT peak.cpp)
target_compile_options(peak-flops PRIVATE -O3 -march=native -ffp-contract=fast)

# native.py loads this, so that C++ contenders share the timing and the reports of the others.
add_library(benchmark-native MODULE native.cpp simulate.cpp)
target_link_libraries(benchmark-native PRIVATE
  NFOptions normfuse::jit plain-stream vector-stream peak-flops)
set_target_properties(plain-stream vector-stream peak-flops PROPERTIES POSITION_INDEPENDENT_CODE ON)
set_target_properties(benchmark-native PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
