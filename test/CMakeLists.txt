find_package(GTest REQUIRED)
add_custom_target(unittests)

nf_add_subdirectories(Support Runtime Simulator)
if(NOT NORMFUSE_RUNTIME_ONLY)
  nf_add_subdirectories(IO Frontend Reference Target/Math Target/CPU Target/PTX Compiler Operators
    Tape Layers Fuzz)
  configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
endif()
