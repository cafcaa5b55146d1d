nf_add_unittest(OperatorTests SOURCES GroupNormSiLUTest.cpp DEPS normfuse::operators)
target_compile_options(OperatorTests PRIVATE -O1)
nf_add_unittest(ReadyMadeTests SOURCES ReadyMadeTest.cpp DEPS normfuse::ready_made)
