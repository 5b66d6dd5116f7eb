gemmd_add_test(e2e_checkpoint_test
  SOURCES
    checkpoint_test.cc
  DEPS
    gemmd_client
    gemmd_test_daemon)
add_dependencies(e2e_checkpoint_test gemmctl)

gemmd_add_test(e2e_store_test
  SOURCES
    security_test.cc
    weights_test.cc
  DEPS
    gemmd_client
    gemmd_formats
    gemmd_inference
    gemmd_test_daemon)
add_dependencies(e2e_store_test gemmctl)

add_executable(faulty_gemmd faulty_backend.cc faulty_main.cc)
target_link_libraries(faulty_gemmd PRIVATE gemmd_daemon)

gemmd_add_test(e2e_test
  SOURCES
    device_fault_test.cc
    gpt2_test.cc
    lifecycle_test.cc
    matmul_test.cc
    pressure_test.cc
    stream_test.cc
    unix_socket_test.cc
  DEPS
    gemmd_formats
    gemmd_health
    gemmd_reflection
    gemmd_test_stub_client)
add_dependencies(e2e_test faulty_gemmd)

# These tests fill the GPU, so no other test may run concurrently.
gemmd_add_test(low_gpu_memory_test
  SOURCES low_gpu_memory_test.cc
  DEPS gemmd_kernels_cuda gemmd_test_stub_client
  PROPERTIES RUN_SERIAL ON)
