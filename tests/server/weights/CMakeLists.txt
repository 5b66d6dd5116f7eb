gemmd_add_test(weights_test
  SOURCES
    cache_test.cc
    recovery_test.cc
    store_test.cc
  DEPS
    gemmd_kernels_cpu
    gemmd_weights)

# A weights directory written by the first release. Never regenerate it.
target_compile_definitions(weights_test
  PRIVATE GEMMD_FORMAT1="${CMAKE_CURRENT_SOURCE_DIR}/format1")
