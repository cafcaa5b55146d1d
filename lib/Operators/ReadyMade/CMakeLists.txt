nf_add_library(NFReadyMade SOURCES ReadyMade.cpp DEPS NFRuntime)
nf_ship(NFReadyMade ready_made.fuse)
nf_add_shared_library(ready_made
  DESCRIPTION "The ready-made calls of normfuse's tape, with no LLVM"
  REQUIRES runtime
  OBJECTS $<TARGET_OBJECTS:NFReadyMade>
  API Tape)
target_compile_features(normfuse_ready_made INTERFACE cxx_std_20)
