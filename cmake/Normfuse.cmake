# How the project's libraries and unit tests are declared.

add_library(NFOptions INTERFACE)
target_include_directories(NFOptions INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(NFOptions INTERFACE
  -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers)

function(nf_add_subdirectories)
  foreach(directory IN LISTS ARGN)
    file(GLOB found CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${directory}/CMakeLists.txt)
    if(found)
      add_subdirectory(${directory})
    endif()
  endforeach()
endfunction()

# nf_add_library(NAME [MLIR] SOURCES ... [DEPS ...])
# MLIR adds LLVM's and MLIR's headers, libraries and the precompiled header, all privately.
function(nf_add_library name)
  cmake_parse_arguments(ARG "MLIR" "" "SOURCES;DEPS" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC NFOptions ${ARG_DEPS})
  if(ARG_MLIR)
    nf_use_mlir(${name})
  endif()
endfunction()

# nf_add_unittest(NAME [MLIR] SOURCES ... [DEPS ...]) makes a GoogleTest program that CTest runs.
function(nf_add_unittest name)
  cmake_parse_arguments(ARG "MLIR" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} EXCLUDE_FROM_ALL ${ARG_SOURCES} ${PROJECT_SOURCE_DIR}/test/NoCache.cpp)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
  target_link_libraries(${name} PRIVATE NFOptions ${ARG_DEPS} GTest::gmock GTest::gtest_main)
  if(ARG_MLIR)
    nf_use_mlir(${name})
  else()
    target_compile_options(${name} PRIVATE -O0) # Test bodies compile three times as fast.
  endif()
  add_test(NAME ${name} COMMAND ${name})
  add_dependencies(unittests ${name})
endfunction()
