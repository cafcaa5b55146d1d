add_executable(example-jit jit.cpp)
target_link_libraries(example-jit PRIVATE NFJit)

add_executable(example-bundle bundle.c)
target_link_libraries(example-bundle PRIVATE NFOptions normfuse_runtime)

add_executable(example-group-norm group_norm.c)
target_link_libraries(example-group-norm PRIVATE NFOptions normfuse_operators)

add_executable(example-tape tape.cpp)
target_link_libraries(example-tape PRIVATE NFLayers)

add_executable(example-characters
  characters/Main.cpp characters/Model.cpp characters/Options.cpp characters/Run.cpp
  characters/Sample.cpp characters/Text.cpp)
target_link_libraries(example-characters PRIVATE NFLayers)

set_target_properties(
  example-jit example-bundle example-group-norm example-tape example-characters PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
