gemmd_add_test(engine_test
  SOURCES
    request_pipeline_test.cc
  DEPS
    gemmd_engine
    gemmd_kernels_cpu)
