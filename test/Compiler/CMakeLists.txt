nf_add_unittest(ModuleTests
  SOURCES ModuleTest.cpp SeedTest.cpp
  DEPS NFEvaluate NFJit normfuse_runtime)
