// Splits a problem group until each part fits one launch and the workspace.

#ifndef GEMMD_KERNELS_CUDA_DISPATCH_PROBLEM_SPLITTER_H_
#define GEMMD_KERNELS_CUDA_DISPATCH_PROBLEM_SPLITTER_H_

#include "absl/status/status.h"
#include "kernels/cuda/dispatch/gemm_dispatch.h"

namespace gemmd::cuda {

// Launches the GEMMs of `input_group`, ignoring Problem::top_k.
//
// ResourceExhausted: one packed row of A and one packed column of B do not fit
// the workspace.
absl::Status LaunchSplitToFit(const ProblemGroup& input_group,
                              TopKFilter top_k_filter,
                              const LaunchContext& context);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_DISPATCH_PROBLEM_SPLITTER_H_
