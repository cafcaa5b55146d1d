nf_add_unittest(OperatorTests SOURCES GroupNormSiLUTest.cpp DEPS NFSupport normfuse_operators)
target_compile_options(OperatorTests PRIVATE -O1)
nf_add_unittest(ReadyMadeTests SOURCES ReadyMadeTest.cpp DEPS NFReadyMade)
