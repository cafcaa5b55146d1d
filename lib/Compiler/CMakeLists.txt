include(Pipeline.cmake OPTIONAL)

nf_add_library(NFLinker MLIR SOURCES Linker.cpp DEPS NFRuntime)
nf_add_library(NFCache MLIR
  SOURCES Cache/CachedSource.cpp Cache/Handle.cpp Cache/Identity.cpp Cache/Options.cpp
    Cache/Store.cpp
  DEPS NFPipeline NFRuntime)
nf_add_library(NFSpecialize SOURCES ArgumentTypes.cpp Specialization.cpp DEPS NFCache)
nf_add_library(NFEvaluate MLIR SOURCES Reference.cpp DEPS NFReference NFSpecialize)
nf_add_library(NFJit
  SOURCES JitPrograms.cpp Module.cpp ReadyMade.cpp
  DEPS NFEvaluate NFLinker NFSpecialize)
