nf_add_library(NFTargetCommon MLIR
  SOURCES EmitCode.cpp Lanes.cpp LaunchCost.cpp NestValues.cpp Scheduling.cpp
  DEPS NFKernel)
