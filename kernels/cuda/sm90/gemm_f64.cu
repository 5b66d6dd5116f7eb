#include "kernels/cuda/sm90/gemm.cuh"

namespace gemmd::cuda::sm90 {

const void* GetF64Kernel(int mma_n) {
  return GetKernelInstance<MmaKind::kF64>(mma_n);
}

}  // namespace gemmd::cuda::sm90
