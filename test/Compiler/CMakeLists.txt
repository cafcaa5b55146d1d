nf_add_unittest(ModuleTests SOURCES ModuleTest.cpp SeedTest.cpp DEPS NFJit normfuse_runtime)
