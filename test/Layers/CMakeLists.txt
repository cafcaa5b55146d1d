nf_add_unittest(LayersTests SOURCES OptimizerTest.cpp StreamNormTest.cpp DEPS NFEvaluate NFLayers)
