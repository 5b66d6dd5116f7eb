gemmd_add_library(gemmd_kernels_cuda_simt
  SOURCES
    simt_gemm.cu
  DEPS
    gemmd_kernels_cuda_epilogue)
