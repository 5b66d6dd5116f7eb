gemmd_add_test(rpc_test
  SOURCES
    codec_test.cc
    messages_test.cc
    adaptive_poller_test.cc
    completion_queue_loop_test.cc
    deadline_test.cc
  DEPS
    gemmd_rpc)

# adaptive_poller_test.cc fakes it to report enough cores for spinning.
target_link_options(rpc_test PRIVATE LINKER:--wrap=sched_getaffinity)
