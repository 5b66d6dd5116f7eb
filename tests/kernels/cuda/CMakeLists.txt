gemmd_add_test(gpu_planner_test
  SOURCES
    block_swizzle_test.cc
    operand_plan_test.cc
    output_tile_thread_map_test.cc
    pack_test.cc
    kernel_config_test.cc
    reduction_op_test.cc
    top_k_schedule_test.cc
  DEPS
    gemmd_kernels_cuda_pack
    gemmd_kernels_cuda_reduction
    gemmd_kernels_cuda_top_k)

if(GEMMD_CUDA AND GEMMD_BENCHMARKS)
  gemmd_add_test(gpu_test
    SOURCES
      all_kernel_configs_test.cc
      sgemm_accuracy_test.cc
      split_k_reduction_test.cc
    DEPS
      gemmd_kernel_bench)
endif()

if(GEMMD_CUDA)
  # In a directory of its own, so that no other program loads it.
  add_library(gemmd_fake_cuda_driver SHARED fake_driver.cc)
  target_link_libraries(gemmd_fake_cuda_driver PRIVATE CUDA::toolkit)
  set_target_properties(gemmd_fake_cuda_driver PROPERTIES
    OUTPUT_NAME cuda
    SOVERSION 1
    CXX_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_driver)
  gemmd_add_test(gpu_probe_test
    SOURCES device_probe_test.cc
    DEPS gemmd_fake_cuda_driver gemmd_kernels_cuda)
else()
  gemmd_add_test(gpu_probe_test
    SOURCES backend_stub_test.cc
    DEPS gemmd_kernels_cuda)
endif()
