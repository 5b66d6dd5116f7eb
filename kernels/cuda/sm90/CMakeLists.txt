gemmd_add_library(gemmd_kernels_cuda_sm90
  SOURCES
    gemm_bf16x3.cu
    gemm_f64.cu
    gemm_float.cu
    gemm_int8.cu
    launch.cc
    tensor_map.cc
  DEPS
    gemmd_kernels_cuda_reduction
    gemmd_kernels_cuda_runtime)
set_target_properties(gemmd_kernels_cuda_sm90
  PROPERTIES CUDA_ARCHITECTURES 90a-real)
