find_package(CLI11 CONFIG REQUIRED)

add_executable(soak model.cc soak.cc)
target_link_libraries(soak PRIVATE CLI11::CLI11 gemmd_client gemmd_test_daemon)
