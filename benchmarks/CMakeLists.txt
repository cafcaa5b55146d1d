# One plain loop, twice: without the last flag, `sqrt` keeps a compiler from using vectors.
add_library(plain-stream OBJECT plain_stream.cpp)
target_compile_options(plain-stream PRIVATE -O3 -march=native)
target_compile_definitions(plain-stream PRIVATE SAMPLE=plainSample)
add_library(vector-stream OBJECT plain_stream.cpp)
target_compile_options(vector-stream PRIVATE -O3 -march=native -fno-math-errno)
target_compile_definitions(vector-stream PRIVATE SAMPLE=vectorSample)

add_executable(benchmark-streaming streaming.cpp)
target_link_libraries(benchmark-streaming PRIVATE NFOptions normfuse::jit plain-stream vector-stream)
set_target_properties(benchmark-streaming PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
