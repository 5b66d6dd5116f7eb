#include "kernels/cuda/sm90/gemm.cuh"

namespace gemmd::cuda::sm90 {

const void* GetInt8Kernel(int mma_n) {
  return GetKernelInstance<MmaKind::kInt8>(mma_n);
}

}  // namespace gemmd::cuda::sm90
