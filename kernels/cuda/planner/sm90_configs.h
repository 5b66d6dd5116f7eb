// Enumerates the candidate configurations of the sm90 kernel.

#ifndef GEMMD_KERNELS_CUDA_PLANNER_SM90_CONFIGS_H_
#define GEMMD_KERNELS_CUDA_PLANNER_SM90_CONFIGS_H_

#include <vector>

#include "kernels/cuda/planner/kernel_config.h"

namespace gemmd::cuda::sm90 {

void AppendKernelConfigs(const GemmDescriptor& descriptor,
                         const DeviceSpec& device, SplitKConfig split_k_config,
                         std::vector<KernelConfig>& configs);

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_PLANNER_SM90_CONFIGS_H_
