nf_add_unittest(ModuleTests
  SOURCES ConstantTest.cpp ModuleTest.cpp SeedTest.cpp
  DEPS normfuse::jit)
nf_add_unittest(CacheTests SOURCES CacheTest.cpp DEPS normfuse::jit)
nf_add_unittest(StoreTests SOURCES StoreTest.cpp DEPS NFCache)
