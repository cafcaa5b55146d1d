# normfuse_add_bundle(TARGET SOURCE file.fuse SIGNATURES "rms x=?x4096xbf16 w=4096xbf16"...
#                     [BACKWARD] [ACCUMULATE] [TARGETS cpu sm_80 sm_90a] [CPUS x86-64-v3...]
#                     [EXAMPLES "N=1"...] [NAME prefix] [OPTIONS --precision=tf32...])
#
# Compiles the signatures during the build. TARGET is a static library that holds the bundle, and
# whose users get the typed header NAME.h and the runtime. Its property NORMFUSE_BUNDLE is the path
# of the same bundle as a file. The variable NORMFUSE_COMMAND can name another `normfuse` to run.
function(normfuse_add_bundle target)
  set(lists SIGNATURES TARGETS CPUS EXAMPLES OPTIONS)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "BACKWARD;ACCUMULATE" "SOURCE;NAME" "${lists}")
  set(here "normfuse_add_bundle(${target})")
  if(DEFINED ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${here}: unknown arguments: ${ARG_UNPARSED_ARGUMENTS}")
  elseif(DEFINED ARG_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "${here}: ${ARG_KEYWORDS_MISSING_VALUES} needs a value")
  elseif(NOT DEFINED ARG_SOURCE OR NOT DEFINED ARG_SIGNATURES)
    message(FATAL_ERROR "${here}: SOURCE and SIGNATURES are required")
  elseif(NOT TARGET normfuse::runtime)
    message(FATAL_ERROR "${here}: call find_package(normfuse) in this directory or one above it")
  endif()
  foreach(given IN LISTS ARG_TARGETS)
    if(NOT given MATCHES "^(cpu|sm_80|sm_90a)(,(cpu|sm_80|sm_90a))*$")
      message(FATAL_ERROR "${here}: TARGETS may be cpu, sm_80 and sm_90a, not ${given}")
    endif()
  endforeach()

  if(NORMFUSE_COMMAND)
    find_program(_normfuse_command NAMES "${NORMFUSE_COMMAND}" NO_CACHE REQUIRED)
    set(inputs "${_normfuse_command}")
  elseif(TARGET normfuse::tool)
    set(_normfuse_command $<TARGET_FILE:normfuse::tool>)
    set(inputs ${_normfuse_command} $<TARGET_FILE:normfuse::jit>)
  else()
    message(FATAL_ERROR "${here}: this installation has only the runtime. Set NORMFUSE_COMMAND "
                        "to the path of a `normfuse` command.")
  endif()
  if(NOT ARG_SOURCE STREQUAL "normfuse.library")
    get_filename_component(ARG_SOURCE "${ARG_SOURCE}" ABSOLUTE)
    list(APPEND inputs "${ARG_SOURCE}")
  endif()

  if(NOT DEFINED ARG_NAME)
    string(MAKE_C_IDENTIFIER "${target}" ARG_NAME)
    string(TOLOWER "${ARG_NAME}" ARG_NAME)
  endif()
  if(NOT DEFINED ARG_TARGETS)
    set(ARG_TARGETS cpu)
  endif()
  # The machine that builds is seldom the one that runs.
  if(NOT DEFINED ARG_CPUS AND ARG_TARGETS MATCHES cpu)
    set(ARG_CPUS x86-64 x86-64-v3 x86-64-v4)
  endif()

  set(arguments "")
  foreach(signature IN LISTS ARG_SIGNATURES)
    separate_arguments(words UNIX_COMMAND "${signature}")
    list(APPEND arguments ${words})
  endforeach()
  list(TRANSFORM ARG_TARGETS PREPEND --target=)
  list(TRANSFORM ARG_CPUS PREPEND --cpu=)
  list(TRANSFORM ARG_EXAMPLES PREPEND --example=)
  list(APPEND arguments ${ARG_TARGETS} ${ARG_CPUS} ${ARG_EXAMPLES} ${ARG_OPTIONS})
  if(ARG_BACKWARD)
    list(APPEND arguments --backward)
  endif()
  if(ARG_ACCUMULATE)
    list(APPEND arguments --accumulate)
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.normfuse")
  set(stem "${folder}/${ARG_NAME}")
  # The source is valid in both languages, and a project may have enabled only one.
  if(CMAKE_C_COMPILER_LOADED)
    set(source "${stem}.c")
  else()
    set(source "${stem}.cpp")
  endif()
  # As a dependency, this makes every generator notice other arguments.
  file(GENERATE OUTPUT "${stem}.arguments" CONTENT "${ARG_SOURCE};${arguments}\n")
  add_custom_command(OUTPUT "${stem}.nfb" "${stem}.h" "${source}"
    COMMAND "${CMAKE_COMMAND}" -E env NORMFUSE_CACHE_DIR=off # A build writes only in its tree.
            "${_normfuse_command}" compile "${ARG_SOURCE}" ${arguments} --emit=bundle
            -o "${stem}.nfb" "--c-header=${stem}.h" "--c-source=${source}" "--c-prefix=${ARG_NAME}"
    DEPENDS ${inputs} "${stem}.arguments"
    COMMENT "Compiling the bundle ${ARG_NAME}.nfb" VERBATIM)

  add_library(${target} STATIC "${source}" "${stem}.h")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  target_link_libraries(${target} PUBLIC normfuse::runtime)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON NORMFUSE_BUNDLE "${stem}.nfb")
endfunction()
