nf_add_unittest(ModuleTests
  SOURCES ConstantTest.cpp ModuleTest.cpp SeedTest.cpp
  DEPS NFEvaluate NFJit normfuse_runtime)
