nf_dialect(Dialect/NF/IR NF nf)
nf_generate(Dialect/NF/IR/NFBase.td Dialect/NF/IR/NFEnums.h.inc -gen-enum-decls)
nf_generate(Dialect/NF/IR/NFBase.td Dialect/NF/IR/NFEnums.cpp.inc -gen-enum-defs)
nf_generate(Dialect/NF/IR/NFBase.td Dialect/NF/IR/NFAttributes.h.inc -gen-attrdef-decls)
nf_generate(Dialect/NF/IR/NFBase.td Dialect/NF/IR/NFAttributes.cpp.inc -gen-attrdef-defs)

nf_add_library(NFDialect MLIR
  SOURCES IR/NFDialect.cpp IR/NFFolders.cpp IR/NFVerifiers.cpp IR/Ports.cpp
  DEPS NFSupport)

nf_add_library(NFTransforms MLIR
  SOURCES
    Transforms/AxisOrder.cpp
    Transforms/Chains/ChainProducts.cpp
    Transforms/Chains/FormChains.cpp
    Transforms/Chains/Outliner.cpp
    Transforms/Contract.cpp
    Transforms/Decompose.cpp
    Transforms/Formula.cpp
    Transforms/Fusion/Fuse.cpp
    Transforms/Fusion/Groups.cpp
    Transforms/Fusion/Members.cpp
    Transforms/Fusion/Nest.cpp
    Transforms/Fusion/Outliner.cpp
    Transforms/Fusion/Placement.cpp
    Transforms/Fusion/Product.cpp
    Transforms/Fusion/Reshapes.cpp
    Transforms/Fusion/Scan.cpp
    Transforms/Fusion/States.cpp
    Transforms/Hoist.cpp
    Transforms/Indexing.cpp
    Transforms/Loops/LiftLoops.cpp
    Transforms/Loops/Stacked.cpp
    Transforms/Loops/StreamNorm.cpp
    Transforms/NarrowMasks.cpp
    Transforms/Operands.cpp
    Transforms/PlanProducts.cpp
    Transforms/PlanReductions.cpp
    Transforms/RefineAxes.cpp
    Transforms/SeparateParts.cpp
    Transforms/Simplify.cpp
    Transforms/SpecializeSizes.cpp
    Transforms/StageReductions.cpp
    Transforms/WriteInPlace.cpp
  DEPS NFDialect)
