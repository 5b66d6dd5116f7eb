// Host interface of the sm90 GEMM kernel.

#ifndef GEMMD_KERNELS_CUDA_SM90_LAUNCH_H_
#define GEMMD_KERNELS_CUDA_SM90_LAUNCH_H_

#include "absl/status/status.h"
#include "kernels/cuda/planner/planned_gemm.h"
#include "kernels/cuda/runtime/launch_queue.h"

namespace gemmd::cuda::sm90 {

// Loads every instantiation on the current device, so that no request pays for
// lazy loading. Also sets `device.sm_count_by_cluster_size`.
absl::Status LoadKernels(DeviceSpec& device);

absl::Status LaunchGemm(const PlannedGemm& gemm, const DeviceSpec& device,
                        LaunchQueue& queue);

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_LAUNCH_H_
