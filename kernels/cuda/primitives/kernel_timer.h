// Kernels record their own times, because a CUDA event between two launches
// would disable programmatic dependent launch.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_KERNEL_TIMER_H_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_KERNEL_TIMER_H_

#include <cstdint>

namespace gemmd::cuda {

// Values of %globaltimer in nanoseconds, in pinned host memory.
struct KernelTimestamps {
  uint64_t start;
  uint64_t end;
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_KERNEL_TIMER_H_
