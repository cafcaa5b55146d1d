add_executable(normfuse-generate-operators Generate.cpp)
target_link_libraries(normfuse-generate-operators PRIVATE NFJit)
set_target_properties(normfuse-generate-operators PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Puts bundles of `source`, one for each target, inside a library. Call it once in a directory.
function(nf_ship library source)
  foreach(target x86-64 x86-64-v3 x86-64-v4 sm_80 sm_90a)
    set(bundle ${CMAKE_CURRENT_BINARY_DIR}/${target}.nfb)
    add_custom_command(OUTPUT ${bundle} DEPENDS normfuse-generate-operators ${source}
      COMMAND normfuse-generate-operators ${source} ${target} ${bundle}
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    list(APPEND bundles ${bundle})
  endforeach()
  set(shipped ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Shipped.cpp)
  target_sources(${library} PRIVATE ${shipped} ${bundles})
  set_source_files_properties(${shipped} PROPERTIES
    OBJECT_DEPENDS "${bundles}" COMPILE_DEFINITIONS NF_BUNDLES="${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

# The runtime's whole C ABI, and the operators on top of it.
nf_add_library(NFOperators SOURCES GroupNormSiLU.cpp)
nf_ship(NFOperators operators.fuse)
nf_add_shared_library(operators
  DESCRIPTION "normfuse's GroupNorm+SiLU, already compiled"
  REQUIRES runtime
  OBJECTS $<TARGET_OBJECTS:NFOperators> $<TARGET_OBJECTS:NFCAPI>
  HEADERS Operators/GroupNormSiLU.h)

add_subdirectory(ReadyMade)
