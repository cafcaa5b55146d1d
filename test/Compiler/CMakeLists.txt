nf_add_unittest(ModuleTests
  SOURCES ConstantTest.cpp ModuleTest.cpp SeedTest.cpp
  DEPS normfuse::jit)
nf_add_unittest(CacheTests SOURCES CacheTest.cpp DEPS normfuse::jit)
nf_add_unittest(StoreTests SOURCES StoreTest.cpp DEPS NFCache)
nf_add_unittest(SearchTests SOURCES SearchTest.cpp DEPS NFTuning)
nf_add_unittest(TuningTests SOURCES TuningTest.cpp DEPS normfuse::jit)
