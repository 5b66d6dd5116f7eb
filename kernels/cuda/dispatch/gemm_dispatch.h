// Launches the pack, GEMM and split-K reduction kernels of one problem group.

#ifndef GEMMD_KERNELS_CUDA_DISPATCH_GEMM_DISPATCH_H_
#define GEMMD_KERNELS_CUDA_DISPATCH_GEMM_DISPATCH_H_

#include <cstddef>
#include <functional>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/cuda/epilogue/top_k_candidates.h"
#include "kernels/cuda/planner/kernel_config.h"
#include "kernels/cuda/planner/operand_plan.h"
#include "kernels/cuda/runtime/launch_queue.h"
#include "kernels/problem.h"

namespace gemmd::cuda {

// Returns one element of ListKernelConfigs() for the stream's device.
using Planner = std::function<KernelConfig(const GemmDescriptor&)>;

// The resources of a stream that its launches use.
struct LaunchContext {
  const DeviceSpec& device;
  const Planner& planner;
  LaunchQueue& queue;
  absl::Span<std::byte> workspace;
};

// Requires that `group` has m > 0 and n > 0, and that its packed operands fit
// the workspace.
absl::Status LaunchGemmKernels(const ProblemGroup& group,
                               TopKFilter top_k_filter,
                               const OperandPlan& operands,
                               const LaunchContext& context);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_DISPATCH_GEMM_DISPATCH_H_
