# NORMFUSE_SANITIZE, which scripts/sanitize and scripts/fuzz set.

set(NORMFUSE_SANITIZE "" CACHE STRING "Clang's sanitizers, such as address,undefined or thread")
if(NOT NORMFUSE_SANITIZE)
  return()
endif()

add_compile_options(-fsanitize=${NORMFUSE_SANITIZE} -fno-sanitize-recover=all
  -fno-omit-frame-pointer -gline-tables-only)
# A generated kernel has no signature for this check to read before its first instruction.
add_compile_options(-fno-sanitize=function)
# As a shared library, the sanitizers' own code can be loaded ahead of Python.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-x86_64.so
  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET runtime PARENT_PATH folder)
add_link_options(-fsanitize=${NORMFUSE_SANITIZE} -shared-libsan LINKER:-rpath,${folder})
