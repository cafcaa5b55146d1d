nf_add_unittest(LayersTests SOURCES OptimizerTest.cpp DEPS NFEvaluate NFLayers)
