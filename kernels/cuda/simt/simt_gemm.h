// The SIMT (CUDA core) kernel, for f32 matrices smaller than one tensor core
// tile. Each thread computes four elements of a row, from operands in any
// layout and alignment.

#ifndef GEMMD_KERNELS_CUDA_SIMT_SIMT_GEMM_H_
#define GEMMD_KERNELS_CUDA_SIMT_SIMT_GEMM_H_

#include "kernels/cuda/epilogue/epilogue_params.h"
#include "kernels/cuda/primitives/kernel_timer.h"

namespace gemmd::cuda {

inline constexpr int kSimtThreadCount = 256;
inline constexpr int kSimtVectorSize = 4;

struct SimtGemmParams {
  DeviceOperand a;
  DeviceOperand b;
  int row_count;
  int m;  // Per matrix.
  int n;
  int k;
  int log2_threads_per_row;  // A block contains only whole rows.
  // n and k are multiples of 4, A is K-major, and A and B are aligned.
  bool is_aligned;
  EpilogueParams epilogue_params;
  KernelTimestamps* timestamps;
};

const void* GetSimtGemmKernel();

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_SIMT_SIMT_GEMM_H_
