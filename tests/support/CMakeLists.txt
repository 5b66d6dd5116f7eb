add_library(gemmd_tsan_mutex_shim OBJECT EXCLUDE_FROM_ALL tsan_mutex_shim.cc)
target_link_libraries(gemmd_tsan_mutex_shim PUBLIC absl::synchronization)

add_library(gemmd_test_daemon STATIC daemon.cc process.cc)
target_link_libraries(gemmd_test_daemon PUBLIC absl::function_ref gemmd_tensor)
add_dependencies(gemmd_test_daemon gemmd)

add_library(gemmd_test_stub_client STATIC stub_client.cc)
target_link_libraries(gemmd_test_stub_client PUBLIC gemmd_rpc gemmd_test_daemon)
