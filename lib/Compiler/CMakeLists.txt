include(Pipeline.cmake OPTIONAL)

nf_add_library(NFLinker MLIR SOURCES Linker.cpp DEPS NFRuntime)
nf_add_library(NFCache MLIR
  SOURCES Cache/CachedSource.cpp Cache/Handle.cpp Cache/Identity.cpp Cache/Options.cpp
    Cache/Store.cpp Cache/TunedSchedules.cpp
  DEPS NFPipeline NFRuntime)
nf_add_library(NFSpecialize SOURCES ArgumentTypes.cpp Specialization.cpp DEPS NFCache)
nf_add_library(NFEvaluate MLIR SOURCES Reference.cpp DEPS NFReference NFSpecialize)
nf_add_library(NFTuning MLIR
  SOURCES Tuning/Choices.cpp Tuning/DeviceContest.cpp Tuning/Outputs.cpp Tuning/Report.cpp
    Tuning/Search.cpp
  DEPS NFCache NFLinker)
nf_add_library(NFJit
  SOURCES JitPrograms.cpp Module.cpp ReadyMade.cpp Tuning/Tuner.cpp
  DEPS NFEvaluate NFLinker NFSpecialize NFTuning)
