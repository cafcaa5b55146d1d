find_package(ZLIB REQUIRED)
nf_add_library(NFIO MLIR
  SOURCES Archive.cpp Files.cpp Formats.cpp Npy.cpp Npz.cpp Packing.cpp Safetensors.cpp
  DEPS NFRuntime ZLIB::ZLIB)
