gemmd_add_library(gemmd_kernels_cuda_sm80
  SOURCES
    gemm.cu
    launch.cc
  DEPS
    gemmd_kernels_cuda_reduction
    gemmd_kernels_cuda_runtime)
