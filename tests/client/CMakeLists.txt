gemmd_add_test(client_test
  SOURCES
    client_test.cc
    weight_download_test.cc
    policy_test.cc
  DEPS
    gemmd_client
    gemmd_test_stub_client)

add_library(gemmd_stepped_system_clock OBJECT stepped_system_clock.cc)

add_executable(stepped_clock_gemmd ${PROJECT_SOURCE_DIR}/server/main.cc)
target_link_libraries(stepped_clock_gemmd PRIVATE gemmd_daemon gemmd_stepped_system_clock)

gemmd_add_test(system_clock_test
  SOURCES
    system_clock_test.cc
  DEPS
    gemmd_client
    gemmd_stepped_system_clock
    gemmd_test_daemon)
add_dependencies(system_clock_test stepped_clock_gemmd)
