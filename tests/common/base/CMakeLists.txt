gemmd_add_test(base_test
  SOURCES
    cgroup_test.cc
    periodic_task_test.cc
  DEPS
    gemmd_base)
