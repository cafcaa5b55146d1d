# find_package(normfuse [COMPONENTS runtime jit operators ready_made])
#
# Gives normfuse::NAME for each component that is installed, and normfuse_add_bundle.

foreach(_normfuse_component runtime jit operators ready_made)
  include("${CMAKE_CURRENT_LIST_DIR}/${_normfuse_component}-targets.cmake" OPTIONAL)
endforeach()
include("${CMAKE_CURRENT_LIST_DIR}/normfuse-bundle.cmake")

foreach(_normfuse_component IN LISTS normfuse_FIND_COMPONENTS)
  if(TARGET normfuse::${_normfuse_component})
    set(normfuse_${_normfuse_component}_FOUND TRUE)
  else()
    set(normfuse_${_normfuse_component}_FOUND FALSE)
    if(normfuse_FIND_REQUIRED_${_normfuse_component})
      set(normfuse_FOUND FALSE)
      set(normfuse_NOT_FOUND_MESSAGE "The component '${_normfuse_component}' is not installed there.")
    endif()
  endif()
endforeach()
unset(_normfuse_component)
