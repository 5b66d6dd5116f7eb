gemmd_add_library(gemmd_kernels_cuda_epilogue
  DEPS
    gemmd_kernels_cuda_primitives)
