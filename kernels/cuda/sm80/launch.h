// Host interface of the sm80 GEMM kernel.

#ifndef GEMMD_KERNELS_CUDA_SM80_LAUNCH_H_
#define GEMMD_KERNELS_CUDA_SM80_LAUNCH_H_

#include "absl/status/status.h"
#include "kernels/cuda/planner/planned_gemm.h"
#include "kernels/cuda/runtime/launch_queue.h"

namespace gemmd::cuda::sm80 {

// Loads every instantiation on the current device, so that no request pays for
// lazy loading.
absl::Status LoadKernels(const DeviceSpec& device);

absl::Status LaunchGemm(const PlannedGemm& gemm, LaunchQueue& queue);

}  // namespace gemmd::cuda::sm80

#endif  // GEMMD_KERNELS_CUDA_SM80_LAUNCH_H_
