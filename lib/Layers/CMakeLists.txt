file(READ optimizers.fuse optimizers)
file(READ stream.fuse stream)
configure_file(KernelTexts.h.in KernelTexts.h @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS optimizers.fuse stream.fuse)

nf_add_library(NFLayers
  SOURCES
    Checkpoint.cpp LayerKernel.cpp Optimizer.cpp StreamCheckpoint.cpp StreamNorm.cpp
    StreamRunner.cpp StreamState.cpp
  DEPS NFIO NFJit)
target_include_directories(NFLayers PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
