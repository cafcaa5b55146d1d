nf_add_library(NFSimulator
  SOURCES
    AsyncProducts.cpp Block.cpp BulkCopy.cpp Decoder.cpp DecoderOperands.cpp GlobalMemory.cpp
    Launch.cpp Lexer.cpp MachineDevices.cpp MachineLaunches.cpp MachineStreams.cpp
    MachineTensorMaps.cpp MemoryAccess.cpp MemoryBarrier.cpp Module.cpp Parser.cpp
    Reconvergence.cpp SharedMemory.cpp Simulator.cpp SoftFloat.cpp SpecialRegisters.cpp Types.cpp
    Warp.cpp
    Instructions/Atomic.cpp Instructions/Bitwise.cpp Instructions/Bulk.cpp Instructions/Compare.cpp
    Instructions/Convert.cpp Instructions/Float.cpp Instructions/Fragments.cpp
    Instructions/Integer.cpp Instructions/Matrix.cpp Instructions/Memory.cpp
    Instructions/MemoryBarriers.cpp Instructions/Move.cpp Instructions/Synchronization.cpp
    Instructions/WarpLevel.cpp Instructions/Warpgroup.cpp
  DEPS Threads::Threads)

# An instruction rounds exactly where PTX says, and a lane's square root need not set errno.
target_compile_options(NFSimulator PRIVATE -ffp-contract=off -fno-math-errno)
