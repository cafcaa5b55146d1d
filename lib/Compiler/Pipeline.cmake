nf_add_library(NFPipeline MLIR
  SOURCES Diagnostics.cpp Interface.cpp Pipeline.cpp
  DEPS NFAutodiff NFConversion NFFrontend NFTargetCPU NFTargetPTX)
