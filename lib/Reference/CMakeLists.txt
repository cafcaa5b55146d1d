nf_add_library(NFReference MLIR
  SOURCES Arrays.cpp Attention.cpp Elementwise.cpp Interpreter.cpp Random.cpp Recurrence.cpp
  DEPS NFDialect)
