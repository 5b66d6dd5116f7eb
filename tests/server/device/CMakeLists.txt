gemmd_add_test(device_test
  SOURCES
    open_device_test.cc
    stream_pool_test.cc
  DEPS
    gemmd_device)
