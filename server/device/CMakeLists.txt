gemmd_library(gemmd_device
  SOURCES
    open_device.cc
    stream_pool.cc
  DEPS
    gemmd_kernels_cpu
    gemmd_kernels_cuda
    spdlog::spdlog)
