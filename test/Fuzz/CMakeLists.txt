# Every build compiles the fuzzer, so that it keeps up with the parsers.
add_library(NFFuzzTargets OBJECT Parsers.cpp)
target_link_libraries(NFFuzzTargets PRIVATE NFLayers)
nf_use_mlir(NFFuzzTargets)

if(NORMFUSE_SANITIZE MATCHES address)
  add_executable(normfuse-fuzz EXCLUDE_FROM_ALL)
  target_link_libraries(normfuse-fuzz PRIVATE NFFuzzTargets NFLayers)
  target_link_options(normfuse-fuzz PRIVATE -fsanitize=fuzzer -static-libsan)
  foreach(library NFSupport NFRuntime NFIO NFFrontend NFDialect NFSpecialize NFLayers)
    target_compile_options(${library} PRIVATE
      -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
  endforeach()
  # To trace its comparisons would slow every simulated kernel of the tests.
  target_compile_options(NFSimulator PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
endif()
