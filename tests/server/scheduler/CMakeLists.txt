gemmd_add_test(scheduler_test
  SOURCES
    batch_queue_test.cc
    scheduler_test.cc
    subtask_iterator_test.cc
  DEPS
    gemmd_kernels_cpu
    gemmd_scheduler)
