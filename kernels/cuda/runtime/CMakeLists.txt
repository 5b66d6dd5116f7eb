gemmd_add_library(gemmd_kernels_cuda_runtime
  SOURCES
    cuda_api.cc
    device_probe.cc
    launch_queue.cc
  DEPS
    gemmd_kernels_cuda_primitives
    CUDA::cudart_static)
