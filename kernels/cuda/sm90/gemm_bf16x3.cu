#include "kernels/cuda/sm90/gemm.cuh"

namespace gemmd::cuda::sm90 {

const void* GetBf16x3Kernel(int mma_n) {
  return GetKernelInstance<MmaKind::kBf16x3>(mma_n);
}

}  // namespace gemmd::cuda::sm90
