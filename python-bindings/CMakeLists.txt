execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT TARGET Python::Module OR NOT nanobind_ROOT)
  message(FATAL_ERROR "The Python package needs Python's headers and nanobind. Run scripts/build, "
                      "or leave the package out with -DNORMFUSE_PYTHON=OFF.")
endif()
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/normfuse)
nanobind_add_module(NFPython NB_DOMAIN normfuse NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP
  ArrayLibrary.cpp Autograd.cpp Binder.cpp CacheRows.cpp Caller.cpp Checkpoints.cpp Core.cpp
  Injections.cpp Interrupts.cpp Latch.cpp Library.cpp Reader.cpp Reference.cpp Stream.cpp
  TorchLibrary.cpp Tracing.cpp Tuning.cpp)
target_link_libraries(NFPython PRIVATE NFOptions normfuse::jit)
target_compile_definitions(NFPython PRIVATE NORMFUSE_VERSION="${PROJECT_VERSION}")
set_target_properties(NFPython PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_options(NFPython PRIVATE LINKER:--exclude-libs,ALL)
# The wheel's package is the prefix itself, so only a wheel asks for this component.
nf_install(NFPython python . EXCLUDE_FROM_ALL)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/normfuse
  normfuse/*.py normfuse/*.pyi normfuse/py.typed)
foreach(source IN LISTS sources)
  get_filename_component(directory ${package}/${source} DIRECTORY)
  file(MAKE_DIRECTORY ${directory})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/normfuse/${source} ${package}/${source} SYMBOLIC)
  cmake_path(GET source PARENT_PATH directory)
  install(FILES normfuse/${source} DESTINATION ./${directory} COMPONENT python EXCLUDE_FROM_ALL)
endforeach()
foreach(source lib/Frontend/library.fuse lib/Layers/optimizers.fuse)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${source} ${package}/${name} SYMBOLIC)
  install(FILES ${PROJECT_SOURCE_DIR}/${source} DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
endforeach()
