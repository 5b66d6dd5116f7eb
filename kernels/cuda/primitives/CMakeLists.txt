gemmd_add_library(gemmd_kernels_cuda_primitives
  DEPS
    gemmd_kernels)
