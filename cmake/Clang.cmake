# The toolchain of `pip install`: Clang and lld where they are installed, as in scripts/build.

find_program(NF_CLANG NAMES clang-22 clang)
find_program(NF_CLANGXX NAMES clang++-22 clang++)
if(NF_CLANG AND NF_CLANGXX)
  set(CMAKE_C_COMPILER ${NF_CLANG})
  set(CMAKE_CXX_COMPILER ${NF_CLANGXX})
  find_program(NF_LLD NAMES ld.lld-22 ld.lld)
  if(NF_LLD)
    foreach(kind EXE SHARED MODULE)
      set(CMAKE_${kind}_LINKER_FLAGS_INIT --ld-path=${NF_LLD})
    endforeach()
  endif()
endif()
