nf_add_library(NFAutodiff MLIR
  SOURCES Differentiate.cpp FactorGradient.cpp Labels.cpp MarkWishes.cpp MinCut.cpp PlanTape.cpp
          Rules.cpp SpecializeBackward.cpp Split.cpp TapeCut.cpp
  DEPS NFTransforms)
