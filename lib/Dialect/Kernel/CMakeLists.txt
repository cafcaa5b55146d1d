nf_dialect(Dialect/Kernel/IR Kernel kernel)

nf_add_library(NFKernel MLIR
  SOURCES IR/Chain.cpp IR/KernelOps.cpp IR/NestAnalysis.cpp IR/Scan.cpp
  DEPS NFDialect)
