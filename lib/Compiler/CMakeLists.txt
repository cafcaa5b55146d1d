include(Pipeline.cmake OPTIONAL)

nf_add_library(NFLinker MLIR SOURCES Linker.cpp DEPS NFRuntime)
nf_add_library(NFJit
  SOURCES ArgumentTypes.cpp JitPrograms.cpp Module.cpp ReadyMade.cpp Specialization.cpp
  DEPS NFLinker NFPipeline NFRuntime)
