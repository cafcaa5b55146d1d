# Finds MLIR, and declares how a target uses it and how TableGen runs.

find_package(MLIR CONFIG QUIET HINTS $ENV{MLIR_DIR} /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22 OR NOT TARGET MLIR OR NOT TARGET LLVM)
  message(FATAL_ERROR
    "Building normfuse needs MLIR 22, with the shared libraries libMLIR and libLLVM. "
    "On Debian, run as root:\n"
    "  apt-get install --no-install-recommends clang-22 lld-22 libmlir-22-dev llvm-22-dev "
    "llvm-22-tools mlir-22-tools libzstd-dev zlib1g-dev\n"
    "Elsewhere, set MLIR_DIR to the folder that holds MLIRConfig.cmake. "
    "A built wheel needs none of this.")
endif()
find_program(NF_TABLEGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

add_custom_target(NFGenerated)
add_custom_target(NFReferencePages ALL)

add_library(NFUseMLIR INTERFACE)
target_include_directories(NFUseMLIR SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
target_link_libraries(NFUseMLIR INTERFACE NFOptions MLIR LLVM)
# The compiler's time is spent inside libMLIR and libLLVM, so its own code is built for build speed.
target_compile_options(NFUseMLIR INTERFACE -O1 -fPIC
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp -fpch-instantiate-templates>")

# What the installed binaries link in place of NFUseMLIR.
add_library(NFShippedLLVM INTERFACE)
if(NORMFUSE_STATIC_LLVM)
  # By file, since Debian's targets for the archives also pull in the shared libraries.
  get_target_property(library MLIR LOCATION)
  get_filename_component(folder ${library} DIRECTORY)
  file(GLOB archives ${folder}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
  if(NOT archives MATCHES "/libMLIRIR\\.a" OR NOT archives MATCHES "/libLLVMCore\\.a")
    message(FATAL_ERROR "There are no static libraries of MLIR and LLVM in ${folder}. With "
                        "-DNORMFUSE_STATIC_LLVM=OFF, what is installed needs the shared ones.")
  endif()
  target_link_libraries(NFShippedLLVM INTERFACE
    "$<LINK_GROUP:RESCAN,${archives}>" Threads::Threads ${CMAKE_DL_LIBS})
  # Every system has zlib, but a wheel may not count on zstd.
  if(LLVM_ENABLE_ZLIB)
    find_library(NF_ZLIB NAMES z libz.so.1 HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
    target_link_libraries(NFShippedLLVM INTERFACE ${NF_ZLIB})
  endif()
  if(LLVM_ENABLE_ZSTD)
    find_library(NF_ZSTD NAMES libzstd.a zstd libzstd.so.1 HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
    target_link_libraries(NFShippedLLVM INTERFACE ${NF_ZSTD})
  endif()
  target_link_options(NFShippedLLVM INTERFACE LINKER:--gc-sections LINKER:--exclude-libs,ALL)
else()
  target_link_libraries(NFShippedLLVM INTERFACE MLIR LLVM)
  set(NF_LLVM_RPATH ${LLVM_LIBRARY_DIR})
endif()

add_library(NFPrecompiled OBJECT ${CMAKE_CURRENT_LIST_DIR}/Precompiled.cpp)
target_link_libraries(NFPrecompiled PRIVATE NFUseMLIR)
target_precompile_headers(NFPrecompiled PRIVATE ${CMAKE_CURRENT_LIST_DIR}/Precompiled.h)

function(nf_use_mlir target)
  target_link_libraries(${target} PRIVATE NFUseMLIR)
  target_precompile_headers(${target} REUSE_FROM NFPrecompiled)
  add_dependencies(${target} NFGenerated)
  # A program would get -fPIE, which the precompiled header was not built with.
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  endif()
endfunction()

function(_nf_tablegen parent source output)
  get_filename_component(directory ${output} DIRECTORY)
  file(MAKE_DIRECTORY ${directory})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${output} DEPFILE ${output}.d
    COMMAND ${NF_TABLEGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/include
            ${PROJECT_SOURCE_DIR}/include/normfuse/${source} --write-if-changed -o ${output} -d ${output}.d
    DEPENDS ${PROJECT_SOURCE_DIR}/include/normfuse/${source})
  file(RELATIVE_PATH name ${PROJECT_BINARY_DIR} ${output})
  string(MAKE_C_IDENTIFIER ${name} name)
  add_custom_target(${name} DEPENDS ${output})
  add_dependencies(${parent} ${name})
endfunction()

# nf_dialect(Dialect/NF/IR NF nf) generates the C++ and the reference page of NFOps.td.
function(nf_dialect directory name dialect)
  set(source ${directory}/${name}Ops.td)
  set(stem ${PROJECT_BINARY_DIR}/include/normfuse/${directory}/${name})
  _nf_tablegen(NFGenerated ${source} ${stem}Dialect.h.inc -gen-dialect-decls -dialect=${dialect})
  _nf_tablegen(NFGenerated ${source} ${stem}Dialect.cpp.inc -gen-dialect-defs -dialect=${dialect})
  _nf_tablegen(NFGenerated ${source} ${stem}Ops.h.inc -gen-op-decls)
  _nf_tablegen(NFGenerated ${source} ${stem}Ops.cpp.inc -gen-op-defs)
  _nf_tablegen(NFGenerated ${source} ${stem}Types.h.inc -gen-typedef-decls -typedefs-dialect=${dialect})
  _nf_tablegen(NFGenerated ${source} ${stem}Types.cpp.inc -gen-typedef-defs -typedefs-dialect=${dialect})
  _nf_tablegen(NFReferencePages ${source} ${PROJECT_BINARY_DIR}/docs/${dialect}-dialect.md
               -gen-dialect-doc -dialect=${dialect})
endfunction()

# nf_generate(Dialect/NF/IR/NFBase.td Dialect/NF/IR/NFEnums.h.inc -gen-enum-decls)
function(nf_generate source output)
  _nf_tablegen(NFGenerated ${source} ${PROJECT_BINARY_DIR}/include/normfuse/${output} ${ARGN})
endfunction()
