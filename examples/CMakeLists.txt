add_executable(example-jit jit.cpp)
target_link_libraries(example-jit PRIVATE NFOptions normfuse::jit)

add_executable(example-bundle bundle.c)
target_link_libraries(example-bundle PRIVATE NFOptions normfuse::runtime)

add_executable(example-group-norm group_norm.c)
target_link_libraries(example-group-norm PRIVATE NFOptions normfuse::operators)

add_executable(example-tape tape.cpp)
target_link_libraries(example-tape PRIVATE NFOptions normfuse::jit)

add_executable(example-characters
  characters/Main.cpp characters/Model.cpp characters/Options.cpp characters/Run.cpp
  characters/Sample.cpp characters/Text.cpp)
target_link_libraries(example-characters PRIVATE NFOptions normfuse::jit)

# The sources of project/, which on its own is built against an installation.
add_executable(example-server project/server.cpp)
target_link_libraries(example-server PRIVATE NFOptions normfuse::jit Threads::Threads)

normfuse_add_bundle(example-norms NAME norms SOURCE project/norms.fuse BACKWARD
  SIGNATURES "rms x=?x2xf32 w=2xf32" CPUS x86-64)
add_executable(example-typed project/typed.c)
target_link_libraries(example-typed PRIVATE NFOptions example-norms)

set_target_properties(example-jit example-bundle example-group-norm example-tape
  example-characters example-server example-typed PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
