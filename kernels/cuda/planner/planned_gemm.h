// The input of the sm80 and sm90 launchers.

#ifndef GEMMD_KERNELS_CUDA_PLANNER_PLANNED_GEMM_H_
#define GEMMD_KERNELS_CUDA_PLANNER_PLANNED_GEMM_H_

#include "kernels/cuda/epilogue/epilogue_params.h"
#include "kernels/cuda/planner/kernel_config.h"
#include "kernels/cuda/primitives/block_swizzle.h"

namespace gemmd::cuda {

struct PlannedGemm {
  GemmDescriptor descriptor;
  KernelConfig config;
  BlockSwizzle swizzle;
  DeviceOperand a;
  DeviceOperand b;
  EpilogueParams epilogue_params;
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PLANNER_PLANNED_GEMM_H_
