execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT TARGET Python::Module OR NOT nanobind_ROOT)
  message(FATAL_ERROR "The Python package needs Python's headers and nanobind. Run scripts/build, "
                      "or leave the package out with -DNORMFUSE_PYTHON=OFF.")
endif()
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/normfuse)
nanobind_add_module(NFPython NB_DOMAIN normfuse NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP
  ArrayLibrary.cpp Autograd.cpp Binder.cpp CacheRows.cpp Caller.cpp Core.cpp Faults.cpp Library.cpp
  Stream.cpp TorchLibrary.cpp)
target_link_libraries(NFPython PRIVATE NFJit NFLayers)
target_compile_definitions(NFPython PRIVATE NORMFUSE_VERSION="${PROJECT_VERSION}")
set_target_properties(NFPython PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_options(NFPython PRIVATE LINKER:--exclude-libs,ALL)

file(GLOB sources CONFIGURE_DEPENDS normfuse/*.py normfuse/*.pyi normfuse/py.typed
  ${PROJECT_SOURCE_DIR}/lib/Frontend/library.fuse ${PROJECT_SOURCE_DIR}/lib/Layers/optimizers.fuse)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
