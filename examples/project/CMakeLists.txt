# A project of its own, which uses an installed normfuse:
#
#   cmake -S examples/project -B FOLDER -Dnormfuse_ROOT=PREFIX && cmake --build FOLDER
cmake_minimum_required(VERSION 3.25)
project(host LANGUAGES C CXX)

find_package(normfuse 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(server server.cpp)
target_link_libraries(server PRIVATE normfuse::jit Threads::Threads)

normfuse_add_bundle(norms SOURCE norms.fuse BACKWARD TARGETS cpu sm_80
  SIGNATURES "rms x=?x2xf32 w=2xf32" "rms:wide x=?x4096xbf16 w=4096xbf16")
add_executable(typed typed.c)
target_link_libraries(typed PRIVATE norms)
