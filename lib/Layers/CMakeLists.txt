file(READ optimizers.fuse optimizers)
configure_file(OptimizersText.h.in OptimizersText.h @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS optimizers.fuse)

nf_add_library(NFLayers SOURCES Checkpoint.cpp Optimizer.cpp DEPS NFIO NFJit)
target_include_directories(NFLayers PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
