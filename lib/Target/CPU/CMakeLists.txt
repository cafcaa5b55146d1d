nf_add_library(NFTargetCPU MLIR
  SOURCES
    Accumulator.cpp Bits.cpp Block.cpp CPUBackend.cpp Combine.cpp Division.cpp Halves.cpp
    KernelBuilder.cpp Kernels.cpp Memory.cpp Overrides.cpp Processor.cpp Scan.cpp Schedule.cpp
    SchedulePass.cpp Scope.cpp Sort.cpp Storage.cpp Sweep.cpp Task.cpp Tile.cpp Transpose.cpp
    Work.cpp
    Chain/ChainKernel.cpp Chain/ChainSchedule.cpp Chain/FewRowsChain.cpp Chain/Middle.cpp
    Chain/Outputs.cpp Chain/PackedChain.cpp Chain/Scratch.cpp Chain/Shares.cpp
    Chain/Shortcuts.cpp Chain/Tiles.cpp Chain/Vectors.cpp
    Product/Epilogue.cpp Product/FewRows.cpp Product/Lookahead.cpp Product/MatrixUnit.cpp
    Product/Operand.cpp Product/PackedCopy.cpp Product/Packing.cpp Product/Partition.cpp Product/ProductKernel.cpp
    Product/ProductSchedule.cpp Product/RegisterTile.cpp Product/Workspace.cpp
  DEPS NFKernel NFTargetCommon NFTargetMath)
