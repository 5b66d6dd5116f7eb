add_subdirectory(conformance)
add_subdirectory(cpu)
add_subdirectory(harness)
add_subdirectory(cuda)

gemmd_add_test(kernels_test
  SOURCES
    epilogue_test.cc
    accumulation_order_test.cc
  DEPS
    gemmd_kernels)
