nf_add_library(NFConversion MLIR
  SOURCES Arithmetic.cpp Bits.cpp Carries.cpp ChainEmitter.cpp Elements.cpp FormKernels.cpp
          LoopOrder.cpp NestEmitter.cpp Picks.cpp ProductEmitter.cpp Quantise.cpp Random.cpp
  DEPS NFKernel NFTransforms)
