add_executable(NFTool
  Arguments.cpp Bench.cpp Bundler.cpp CInterface.cpp CNames.cpp CSignature.cpp Check.cpp Command.cpp
  Compile.cpp Counts.cpp Cubin.cpp Differences.cpp Explain.cpp Job.cpp Join.cpp LaunchNotes.cpp
  Main.cpp Run.cpp Timing.cpp Tune.cpp)
add_executable(normfuse::tool ALIAS NFTool)
set_target_properties(NFTool PROPERTIES OUTPUT_NAME normfuse EXPORT_NAME tool)
# No type of LLVM's passes between the tool and the library, so each can have its own copy.
target_link_libraries(NFTool PRIVATE NFOptions normfuse::jit NFShippedLLVM)
target_include_directories(NFTool SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_options(NFTool PRIVATE -O1)
target_compile_definitions(NFTool PRIVATE NF_VERSION="${PROJECT_VERSION}")
nf_install(NFTool jit ${CMAKE_INSTALL_BINDIR} EXPORT normfuse-jit)
