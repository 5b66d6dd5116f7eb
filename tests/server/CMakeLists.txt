add_subdirectory(auth)
add_subdirectory(device)
add_subdirectory(engine)
add_subdirectory(memory)
add_subdirectory(scheduler)
add_subdirectory(transport)
add_subdirectory(weights)

gemmd_add_test(server_config_test
  SOURCES
    memory_budget_test.cc
  DEPS
    gemmd_daemon)
