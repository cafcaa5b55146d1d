# The shared libraries that hosts link: what each holds, exports and installs.

include(GNUInstallDirs)
set(NF_PACKAGE_DIR ${CMAKE_INSTALL_LIBDIR}/cmake/normfuse)

# The object files of `roots` and of the static libraries that they link, but for those in ARGN.
# All of them must be declared by now.
function(nf_objects_of output roots)
  set(seen ${ARGN})
  set(objects "")
  while(roots)
    list(POP_FRONT roots library)
    if(library IN_LIST seen OR NOT TARGET ${library})
      continue()
    endif()
    list(APPEND seen ${library})
    get_target_property(type ${library} TYPE)
    if(type MATCHES "^(STATIC|OBJECT)_LIBRARY$")
      list(APPEND objects $<TARGET_OBJECTS:${library}>)
      get_target_property(linked ${library} LINK_LIBRARIES)
      list(APPEND roots ${linked})
    endif()
  endwhile()
  set(${output} ${objects} PARENT_SCOPE)
endfunction()

# Installs a target of `component`, which finds the project's libraries wherever the prefix moves.
function(nf_install target component destination)
  file(RELATIVE_PATH libraries /${destination} /${CMAKE_INSTALL_LIBDIR})
  if(IS_ABSOLUTE ${CMAKE_INSTALL_LIBDIR})
    set(path ${CMAKE_INSTALL_LIBDIR})
  else()
    set(path $ORIGIN/${libraries})
  endif()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${path};${NF_LLVM_RPATH}")
  install(TARGETS ${target} ${ARGN} DESTINATION ${destination} COMPONENT ${component})
endfunction()

# nf_add_shared_library(NAME DESCRIPTION text OBJECTS ... HEADERS ... [REQUIRES name]
#                       [API ...] [INTERNAL ...])
#
# Makes normfuse::NAME, and the install component NAME with its headers, its CMake target and its
# pkg-config file. The library exports its C functions, and the classes and functions of `nf` that
# API names. INTERNAL names those that only the project's other binaries use.
function(nf_add_shared_library name)
  cmake_parse_arguments(ARG "" "DESCRIPTION;REQUIRES" "OBJECTS;HEADERS;API;INTERNAL" ${ARGN})
  set(library normfuse_${name})
  add_library(${library} SHARED ${ARG_OBJECTS})
  add_library(normfuse::${name} ALIAS ${library})
  set_target_properties(${library} PROPERTIES EXPORT_NAME ${name} LINKER_LANGUAGE CXX)
  list(TRANSFORM ARG_HEADERS PREPEND ${PROJECT_SOURCE_DIR}/include/normfuse/)
  target_sources(${library} INTERFACE
    FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include FILES ${ARG_HEADERS})
  # A host's CMake may be older than file sets.
  target_include_directories(${library} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  if(ARG_REQUIRES)
    target_link_libraries(${library} PUBLIC normfuse_${ARG_REQUIRES})
  endif()

  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${library})
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/VersionScript.cmake)
  file(GENERATE OUTPUT ${stem}-exports.cmake CONTENT
    "set(objects [[${ARG_OBJECTS}]])\nset(api ${ARG_API})\nset(internal ${ARG_INTERNAL})\n")
  add_custom_command(TARGET ${library} PRE_LINK VERBATIM
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DVERSION=${PROJECT_VERSION} -DSTEM=${stem} -P ${script})
  set_property(TARGET ${library} PROPERTY LINK_DEPENDS ${script} ${stem}-exports.cmake)
  # It is never unloaded, since the pool's threads run its code. The disk cache reads its build id.
  target_link_options(${library} PRIVATE
    LINKER:--version-script=${stem}.map LINKER:-Bsymbolic-functions LINKER:--gc-sections
    LINKER:-z,defs LINKER:-z,nodelete LINKER:--build-id=sha1)

  nf_install(${library} ${name} ${CMAKE_INSTALL_LIBDIR} EXPORT normfuse-${name}
    FILE_SET HEADERS DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT ${name} LIBRARY)
  if(NOT ARG_REQUIRES)
    set_target_properties(${library} PROPERTIES INSTALL_RPATH "")
  endif()
  install(EXPORT normfuse-${name} NAMESPACE normfuse:: DESTINATION ${NF_PACKAGE_DIR}
    FILE ${name}-targets.cmake COMPONENT ${name})

  set(folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  file(RELATIVE_PATH includes ${folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(TRANSFORM ARG_REQUIRES REPLACE ".+" "normfuse-\\0 = ${PROJECT_VERSION}")
  string(REPLACE _ - module normfuse-${name})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/normfuse.pc.in ${module}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${module}.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT ${name})
endfunction()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(normfuse-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/normfuse-config.cmake cmake/normfuse-bundle.cmake
  ${PROJECT_BINARY_DIR}/normfuse-config-version.cmake DESTINATION ${NF_PACKAGE_DIR} COMPONENT runtime)
install(FILES LICENSE NOTICE DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT runtime)
