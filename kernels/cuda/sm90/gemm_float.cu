#include "kernels/cuda/sm90/gemm.cuh"

namespace gemmd::cuda::sm90 {

const void* GetFloatKernel(int mma_n) {
  return GetKernelInstance<MmaKind::kFloat>(mma_n);
}

}  // namespace gemmd::cuda::sm90
