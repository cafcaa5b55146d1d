nf_add_library(NFReadyMade SOURCES ReadyMade.cpp DEPS NFRuntime)
nf_ship(NFReadyMade ready_made.fuse)
