gemmd_add_test(transport_test
  SOURCES
    completion_queue_runner_test.cc
  DEPS
    gemmd_transport)
