nf_add_library(NFReference MLIR
  SOURCES Arrays.cpp Elementwise.cpp Interpreter.cpp Random.cpp
  DEPS NFDialect)
