add_library(gemmd_kernel_harness STATIC
  gemm_test_case.cc
  reference.cc
  test_matrix.cc
  gemm_testbed.cc)
target_link_libraries(gemmd_kernel_harness PUBLIC gemmd_kernels)
# The reference GEMM dominates the test time, so every build type optimizes it.
target_compile_options(gemmd_kernel_harness PRIVATE -O2)

gemmd_add_test(harness_test
  SOURCES
    harness_test.cc
  DEPS
    gemmd_kernel_harness
    gemmd_kernels_cpu)
