// Records a kernel's KernelTimestamps. One thread per block calls both
// functions. A null `timestamps` disables them.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_KERNEL_TIMER_CUH_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_KERNEL_TIMER_CUH_

#include "kernels/cuda/primitives/kernel_timer.h"
#include "kernels/cuda/primitives/ptx.cuh"

namespace gemmd::cuda {

// Call it after WaitOnDependentGrids(), so that kernel times do not overlap.
__device__ inline void RecordStartTime(KernelTimestamps* timestamps) {
  if (timestamps != nullptr && blockIdx.x == 0) {
    timestamps->start = ptx::ReadGlobalTimer();
  }
}

// The last write wins. Each write crosses PCIe, so only the blocks that start
// last record a time.
__device__ inline void RecordEndTime(KernelTimestamps* timestamps) {
  constexpr unsigned kRecordingBlockCount = 264;
  if (timestamps != nullptr && blockIdx.x + kRecordingBlockCount >= gridDim.x) {
    timestamps->end = ptx::ReadGlobalTimer();
  }
}

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_KERNEL_TIMER_CUH_
