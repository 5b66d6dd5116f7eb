// The parameters of the sm80 GEMM kernel.

#ifndef GEMMD_KERNELS_CUDA_SM80_KERNEL_PARAMS_H_
#define GEMMD_KERNELS_CUDA_SM80_KERNEL_PARAMS_H_

#include <cstdint>

#include "kernels/cuda/epilogue/epilogue_params.h"
#include "kernels/cuda/planner/kernel_config.h"
#include "kernels/cuda/primitives/block_swizzle.h"
#include "kernels/cuda/primitives/kernel_timer.h"
#include "kernels/cuda/primitives/mma_type.h"

namespace gemmd::cuda::sm80 {

struct KernelParams {
  DeviceOperand a;  // Both K-major.
  DeviceOperand b;
  int k_bytes;
  MmaType mma_type;
  AccumulationSchedule schedule;
  BlockSwizzle swizzle;
  EpilogueParams epilogue_params;
  KernelTimestamps* timestamps;
};

// Returns the kernel for kKernelTraits[traits_index], or null if its
// accumulators do not fit in registers.
const void* GetKernel(DType accumulator_dtype, int traits_index);

}  // namespace gemmd::cuda::sm80

#endif  // GEMMD_KERNELS_CUDA_SM80_KERNEL_PARAMS_H_
