gemmd_add_test(memory_test
  SOURCES
    admission_controller_test.cc
  DEPS
    gemmd_memory)
