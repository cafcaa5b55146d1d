# A step of the build: lists the symbols that a library exports, for the linker.
#
# Patterns would also match the inline functions and templates that every host has its own copy of,
# so this names each function that the objects define out of line.

cmake_minimum_required(VERSION 3.25)
include(${STEM}-exports.cmake)
execute_process(COMMAND ${NM} --portability --extern-only --defined-only ${objects}
  OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\n[A-Za-z0-9_]+ T" functions "${table}")
list(TRANSFORM functions REPLACE "^\n(.*) T$" "\\1")

# Matches the function `nf::NAME`, or the members of that class, as the Itanium ABI spells them.
function(pattern_of name output)
  set(pattern "_ZNK?2nf")
  string(REPLACE "::" ";" parts ${name})
  foreach(part IN LISTS parts)
    if(part STREQUAL "operator+")
      string(APPEND pattern pl)
    elseif(part STREQUAL "operator*")
      string(APPEND pattern ml)
    else()
      string(LENGTH ${part} length)
      string(APPEND pattern ${length}${part})
    endif()
  endforeach()
  set(${output} ${pattern} PARENT_SCOPE)
endfunction()

function(add_version version pattern)
  list(FILTER functions INCLUDE REGEX "^(${pattern})")
  list(FILTER functions EXCLUDE REGEX "^(${pattern})5State") # A class's hidden part.
  if(functions)
    list(JOIN functions ";\n  " lines)
    set(script "${script}${version} {\nglobal:\n  ${lines};\n};\n" PARENT_SCOPE)
  endif()
endfunction()

function(add_names version)
  set(patterns "")
  foreach(name IN LISTS ARGN)
    pattern_of(${name} pattern)
    list(APPEND patterns ${pattern})
  endforeach()
  if(patterns)
    list(JOIN patterns | patterns)
    add_version(${version} "${patterns}")
    set(script "${script}" PARENT_SCOPE)
  endif()
endfunction()

# The C ABI only grows. The loader holds a C++ host to the release that it was built with.
add_version(NORMFUSE nf_)
add_names(NORMFUSE_CXX_${VERSION} ${api})
add_names(NORMFUSE_PRIVATE_${VERSION} ${internal})
string(REGEX REPLACE "};\n$" "local: *;\n};\n" script "${script}")
file(WRITE ${STEM}.map "${script}")
