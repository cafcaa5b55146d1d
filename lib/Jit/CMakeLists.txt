# The compiler, the layers and the file formats. The runtime is not copied in: a process has one
# thread pool, one set of cards and one latch, whichever libraries it links.
nf_objects_of(objects NFLayers NFRuntime NFSupport)
nf_add_shared_library(jit
  DESCRIPTION "Compiles formulas to fused kernels inside a C++20 program"
  REQUIRES runtime
  OBJECTS ${objects}
  HEADERS
    Compiler/ArgumentTypes.h Compiler/Cache.h Compiler/Module.h Compiler/Pipeline.h
    Compiler/Reference.h Compiler/Tuning.h Frontend/Source.h IO/Archive.h IO/Elements.h IO/Files.h
    IO/Npy.h IO/Safetensors.h Layers/Checkpoint.h Layers/Optimizer.h Layers/StreamNorm.h
    Reference/Interpreter.h Support/TapeOptions.h Target/Common/TargetOptions.h normfuse.h
  API
    Module Optimizer Source StreamNorm Tape TuningStep
    cacheOptions cacheStats compile describe evaluateReference libraryText loadCheckpoint
    parseArgumentType parseArgumentTypes printStage readStateDict saveCheckpoint setCacheOptions
    scheduleText stageNames stats tunedProgramName
    io::Archive io::Safetensors io::readFile io::readNpy io::writeNpy io::writeSafetensors)
find_package(ZLIB REQUIRED)
target_link_libraries(normfuse_jit PRIVATE NFShippedLLVM ZLIB::ZLIB)
target_compile_features(normfuse_jit INTERFACE cxx_std_20)
